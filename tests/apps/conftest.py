import sys
from pathlib import Path

import pytest

import fedpriv

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture
def audited(tmp_path):
    """Write an app with its edits, and audit it. By default without attacks or a report."""
    from small_apps import write_app

    def audit(training, *edits, legacy=False, **options):
        number = len(list(tmp_path.glob("app-*")))
        app = write_app(tmp_path / f"app-{number}", training, *edits, legacy=legacy)
        options = {"attacks": False, "report": False, "workers": 1, **options}
        return fedpriv.audit(app, out=tmp_path / f"out-{number}", **options)

    return audit
