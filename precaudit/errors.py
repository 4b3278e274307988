"""The errors that precaudit raises on purpose."""


class PrecauditError(Exception):
    """The tool could not finish the job. The message says why."""


class InputError(PrecauditError):
    """A file or an option is wrong. The message names it, the cause and the mend."""


class RunError(PrecauditError):
    """A layer refused the tensors that it was given."""


def first_line(error: BaseException) -> str:
    """What another library's error says, without the details that follow."""
    return str(error).strip().partition("\n")[0]
