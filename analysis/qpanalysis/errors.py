class AnalysisError(ValueError):
    """The data cannot support what was asked. The message says why, and what to do."""
