"""The prescription as JSON."""

from typing import Any

from ollama_exporter.records.prescription import Prescription


def prescription_document(prescription: Prescription) -> dict[str, Any]:
    return {
        "actions": [
            {
                "advice": action.advice,
                "where": action.settings[0].place,
                "model": action.settings[0].model,
                "settings": {setting.name: setting.value for setting in action.settings},
                "commands": action.commands,
                "cures": list(action.cures),
            }
            for action in prescription.actions
        ],
        "cost_bytes": prescription.cost,
        "spare_bytes": prescription.spare,
        "notes": list(prescription.notes),
    }
