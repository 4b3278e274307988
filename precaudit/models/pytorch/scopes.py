"""Tell an imposer which module is running, by standing in for each module's `forward`."""

import inspect
import threading
from collections.abc import Callable
from typing import Any

from torch import nn

from precaudit.models.pytorch.imposer import Function, Imposer
from precaudit.models.pytorch.stock import after, before, disable_fusion


class Stage(threading.local):
    """What the modules of one model share: the imposer of the call under way in this thread."""

    def __init__(self, start: Callable[[], Imposer]) -> None:
        self.start = start
        self.imposer: Imposer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Stage, (self.start,)


class Scope:
    """A module's `forward`. Whichever is called first starts the imposer, so that a submodule
    can be called alone, as `generate` does with an encoder."""

    def __init__(self, module: nn.Module, path: str, stage: Stage, method: str = "forward") -> None:
        self.module, self.path, self.stage, self.method = module, path, stage, method
        self.own: Function | None = vars(module).get(method)
        self.positional = [] if path else positional_names(module)

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.own or type(self.module).forward.__get__(self.module))

    @property
    def __code__(self) -> Any:
        """torch.compile asks a graph module's `forward` for this."""
        return type(self.module).forward.__code__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.stage.imposer is not None:
            return self._enter(self.stage.imposer, args, kwargs)
        imposer = self.stage.start()
        if not self.path:
            names = self.positional + [f"args{k}" for k in range(len(args))]
            args = tuple([imposer.admit(names[k], args[k]) for k in range(len(args))])
            kwargs = {name: imposer.admit(name, kwargs[name]) for name in kwargs}
        self.stage.imposer = imposer
        try:
            with imposer:
                return self._enter(imposer, args, kwargs)
        finally:
            self.stage.imposer = None

    def _enter(self, imposer: Imposer, args: Any, kwargs: Any) -> Any:
        imposer.enter(self.path)
        try:
            imposer.notice(self.module, args, kwargs)
            args, kwargs = before(self.module, args, kwargs, bool(imposer.rules.keep))
            if self.own is not None:
                result = self.own(*args, **kwargs)
            else:
                result = getattr(type(self.module), self.method)(self.module, *args, **kwargs)
            result = after(self.module, kwargs, result)
            imposer.review()
            return result
        finally:
            imposer.frames.pop()


def install(model: nn.Module, start: Callable[[], Imposer]) -> None:
    """Make every call of `model`, or of a module in it, run under an imposer from `start`."""
    stage = Stage(start)
    for path, module in model.named_modules():
        if type(module).forward is not nn.Module.forward or "forward" in vars(module):
            vars(module)["forward"] = Scope(module, path, stage)
        disable_fusion(module)
    if model._forward_pre_hooks or model._forward_hooks:  # a submodule's run in its parent's scope
        vars(model)["_call_impl"] = Scope(model, "", stage, "_call_impl")


def positional_names(module: nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
