"""Loads a model of transformers', by its name on huggingface.co or from a folder."""

import os
from typing import Any

from ringsight.errors import ModelError, first_line


def load_pretrained(name: str, role: str, model_class: str, device: Any = "cpu") -> tuple[Any, Any]:
    """Loads a transformers model and its image processor, without running the model's own code."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub
    import transformers

    for library in (huggingface_hub, transformers):
        library.utils.logging.set_verbosity_error()
    transformers.utils.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        network, report = getattr(transformers, model_class).from_pretrained(
            name, trust_remote_code=False, use_safetensors=True, output_loading_info=True
        )
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # its errors share no narrower base
        raise ModelError(
            f"{name} cannot be loaded as the {role} ({first_line(error)}); check the name and go "
            "online, or give the folder of a copy"
        ) from None
    if missing := report["missing_keys"]:  # transformers fills them with random numbers
        raise ModelError(f"{name} lacks weights such as {min(missing)}; give a trained {role}")
    return network.to(device).eval(), processor
