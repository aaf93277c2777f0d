import sys

from ollama_exporter.cli import main

sys.exit(main())
