"""Every failure that a user can cause or cure."""


class RpsmError(Exception):
    """Root of this package's errors. The message names the cause and the remedy."""


class StudyError(RpsmError):
    """The study, or an argument, is invalid whatever the data hold."""


class DataError(RpsmError):
    """A table cannot be read, or contradicts the study."""


class DesignError(RpsmError):
    """The data cannot support the comparison: no overlap, or an infeasible match."""


class LimitError(RpsmError):
    """The work would pass a stated size limit."""


class BridgeError(RpsmError):
    """R or optmatch is missing, or gave an answer that failed our checks."""


class RpsmWarning(UserWarning):
    """Root of this package's warnings, those relayed from R included."""
