"""Reads the text in a picture with the `tesseract` program."""

from __future__ import annotations

import functools
import io
import os
import shutil
import subprocess
from typing import TYPE_CHECKING

from jobkeep import ConfigurationError
from jobkeep.extract._values import Reason, Unreadable

if TYPE_CHECKING:
    from PIL.Image import Image

LANGUAGE_VARIABLE = "JOBKEEP_OCR_LANGUAGE"
# Tesseract refuses a picture with a side longer than 32,767 pixels.
LONGEST_SIDE = 32_000


def available() -> bool:
    """Whether Tesseract is here. Raises if it lacks a language that was asked for."""
    program = shutil.which("tesseract")
    if program is None:
        return False
    missing = set(_language().split("+")) - _installed_languages(program)
    if missing and os.environ.get(LANGUAGE_VARIABLE):
        installed = ", ".join(sorted(_installed_languages(program) - {"osd"}))
        raise ConfigurationError(
            f"Tesseract has no data for {', '.join(sorted(missing))}; it has {installed}"
        )
    return not missing


def recognize(picture: Image, dpi: int | None) -> str:
    """The text in a greyscale picture."""
    program = shutil.which("tesseract") or "tesseract"
    # Mode 1 also turns a page that was scanned sideways or upside down.
    mode = "1" if "osd" in _installed_languages(program) else "3"
    command = [program, "stdin", "stdout", "-l", _language(), "--psm", mode]
    if dpi:
        command += ["--dpi", str(dpi)]
    # Never the user's own bytes: Tesseract takes what is not a picture for a list of files to read.
    encoded = io.BytesIO()
    picture.save(encoded, "PPM")
    # Every core already has a document of its own.
    environment = {**os.environ, "OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(
        command, input=encoded.getvalue(), capture_output=True, env=environment, check=False
    )
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        raise Unreadable(Reason.CRASHED, f"Tesseract ended with status {done.returncode}: {complaint}")
    return done.stdout.decode(errors="surrogateescape").strip()


def _language() -> str:
    return os.environ.get(LANGUAGE_VARIABLE) or "eng"


@functools.cache
def _installed_languages(program: str) -> set[str]:
    listing = subprocess.run([program, "--list-langs"], capture_output=True, text=True, check=False)
    return set(listing.stdout.splitlines()[1:])
