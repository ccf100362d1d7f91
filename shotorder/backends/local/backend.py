"""The backend for a Transformers model in this process. Torch is imported only when it is used."""

from shotorder.backends.interface import Backend, ModelRunner, RunnerConfig, Runtime
from shotorder.backends.local.adapter import import_peft
from shotorder.data.model_files import ModelFiles


class LocalBackend(Backend):
    abilities = frozenset({"score", "verify", "generate"})

    def check(self, files: ModelFiles, runtime: Runtime) -> None:
        from shotorder.backends.local.model import choose_device

        choose_device(runtime.device, runtime.threads)
        if files.study.model.adapter:
            import_peft()
        files.folder(weights=True)

    def load(self, config: RunnerConfig) -> ModelRunner:
        from shotorder.backends.local.runner import LocalRunner, ScoringRunner

        return ScoringRunner(config) if config.ability == "score" else LocalRunner(config)
