"""The ways in which a command ends."""

FAILED, BAD_INPUT, TOOL_FAILED, INTERRUPTED = 1, 2, 3, 130


class RankLost(BaseException):
    """It may strike inside a model's own code, where an Exception would count as a failed run."""
