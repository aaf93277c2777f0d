"""All I/O. Each source reads one thing and knows no metric."""
