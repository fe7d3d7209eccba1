"""`kernreg compile`."""

from kernreg.cli.output import progress_bar, say


def compile() -> None:
    """Compile everything now, for an image or a shared install, so that no later run has to."""
    with progress_bar():
        from kernreg.compiling import fill_cache

        folder = fill_cache()
    say(f"Machine code for this processor is in {folder}")
