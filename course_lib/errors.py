"""The one exception that users are meant to see."""


class CourseError(Exception):
    """A problem that the user can fix. The message names the cause and needs no traceback."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of the stack."""
        return [f"{type(self).__name__}: {self}"]
