"""Put a pinned PEFT adapter into a loaded model."""

from typing import Any

from shotorder.data.model_files import ModelFiles
from shotorder.errors import InputError, first_line, needs_extra


def import_peft() -> Any:
    with needs_extra("peft", "model.adapter"):
        import peft
    return peft


def with_adapter(model: Any, files: ModelFiles) -> Any:
    """It isn't merged, since in 16 bits that would round its small changes away."""
    peft, name = import_peft(), files.study.model.adapter
    with files.access.reading():
        folder = str(files.adapter_folder(weights=True))
        try:
            settings = peft.PeftConfig.from_pretrained(folder)
            settings.inference_mode = True
            adapted = peft.PeftModel(model, settings)
            report = adapted.load_adapter(folder, "default", torch_device=str(model.device))
        except (ValueError, RuntimeError, TypeError, LookupError, OSError) as error:
            problem = first_line(error)
        else:
            strays = [*report.missing_keys, *report.unexpected_keys]
            problem = f"{strays[0]} is in only one of them" if strays else ""
    files.adapter_folder(weights=True)
    if problem:
        raise InputError(f"The adapter {name} doesn't fit {files.study.model.id}: {problem}")
    return adapted.get_base_model()
