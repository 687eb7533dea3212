"""Install PyTorch's CPU build on Linux with no GPU, where the default build is 3 GB of CUDA.

The Makefile runs this with the new environment's Python, before it installs fedpriv. It needs
nothing but pip. Usage: install_torch.py [auto|cpu|default]
"""

import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

CPU_INDEX = "https://download.pytorch.org/whl/cpu"
CHOICES = ("auto", "cpu", "default")
_CONSTRAINTS = Path(__file__).parents[1] / "constraints.txt"
_SOURCE_SETTING = re.compile(r"^\S+\.(index-url|extra-index-url|find-links|no-index)=", re.M)
_LARGE = "PyTorch's default build for Linux comes with CUDA: about 3 GB to download."


def install(choice: str) -> None:
    """Install the CPU build if it is wanted. Otherwise torch comes with fedpriv's requirements."""
    version = pinned_version()
    wanted = f"torch=={version}+cpu"
    if sys.platform != "linux" or choice == "default":
        return
    if choice == "auto":
        if installed_version().partition("+")[0] == version:
            return
        if has_gpu():
            say(f"Found an NVIDIA GPU. {_LARGE} TORCH=cpu avoids that.")
            return
    if pip("install", "--no-deps", "--dry-run", wanted, shown=False).returncode == 0:
        say(f"Installing {wanted} from pip's configured source.")
        source = []
    elif choice == "auto" and _SOURCE_SETTING.search(pip("config", "list", shown=False).stdout):
        # Whoever has chosen pip's sources may not want, or be allowed, to use any other.
        say(f"pip's configured source has no {wanted}. {_LARGE} TORCH=cpu asks PyTorch's index.")
        return
    else:
        say(f"Installing {wanted}, about 200 MB, from PyTorch's own index.")
        source = ["--index-url", CPU_INDEX]
    if pip("install", "--no-deps", *source, wanted).returncode != 0:
        if choice == "cpu":
            sys.exit(f"Could not install {wanted}. TORCH=default takes the default build.")
        say(f"Could not install {wanted}, so going on without it. {_LARGE}")


def pinned_version() -> str:
    return re.findall(r"^torch==(\S+)", _CONSTRAINTS.read_text(), re.M)[0]


def installed_version() -> str:
    try:
        return metadata.version("torch")
    except metadata.PackageNotFoundError:
        return ""


def has_gpu() -> bool:
    """Whether NVIDIA's driver lists a device. The default build can use no other make."""
    if not (program := shutil.which("nvidia-smi")):
        return False
    return subprocess.run([program, "-L"], capture_output=True).stdout.startswith(b"GPU")


def pip(*arguments: str, shown: bool = True) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "pip", *arguments]
    return subprocess.run(command, capture_output=not shown, text=True)


def say(message: str) -> None:
    print(message, flush=True)


if __name__ == "__main__":
    [asked] = sys.argv[1:] or ["auto"]
    if asked not in CHOICES:
        sys.exit(f"TORCH is {asked!r}. Choose from: {', '.join(CHOICES)}.")
    install(asked)
