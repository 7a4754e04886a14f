"""Keeps a label or an anatomy that was meant for the next patient out of the last patient's record.

Whatever comes after a case's last activity (tissue in view, or a mark) is *late*, and may be meant for either
patient. It is applied at once, since the case may still go on. If the case ends with no further activity, it
is taken back. A label that is in doubt is removed, since a missing label is noticed and a wrong one is not.
"""

from dataclasses import dataclass

from sonograde.streamer.events import Anatomy, CaseLabel, Mark, Targets


@dataclass
class LateEvents:
    """What the case had at one activity, and what the events since then say of whose they are."""

    activity: float
    """When that activity was."""
    label: str | None
    """The label that the case had then."""
    anatomy: Anatomy
    """The gland and the lesions that it had then."""
    _has_new_plan: bool = False
    """Targets or surfaces have come since, which suggests that the next patient is being prepared."""
    _may_be_corrected: bool = False
    """Another label came before any new plan, so `label` may have been a mistake."""
    _label_for_this_case: str | None = None
    """The last late label that named this case."""

    def note(self, event: Targets | Anatomy | CaseLabel) -> None:
        """Take a late event."""
        if not isinstance(event, CaseLabel):
            self._has_new_plan = True
            return
        self._may_be_corrected |= not self._has_new_plan and event.label.strip() != self.label
        if event.case is not None:
            self._label_for_this_case = event.label.strip()

    def label_to_keep(self, present: str | None, mark: Mark | None) -> str | None:
        """Return the label that the case ends with. `mark` is its `case` mark, or None for a time-out."""
        if present == self.label:
            return present
        if self._label_for_this_case is not None:
            return self._label_for_this_case or None
        if mark:
            if present and present == (mark.label or "").strip():
                return self.label
            if self.label is None and not self._has_new_plan:
                return present
        return None if self._may_be_corrected else self.label
