"""What each observer saw of a run, and the views that attacks get of it."""

from fedpriv.recording.capture import Capture
from fedpriv.recording.projection import Projection
from fedpriv.recording.run import RecordedRun
from fedpriv.recording.views import Recording

__all__ = ["Capture", "Projection", "RecordedRun", "Recording"]
