"""What facemass raises and warns."""


class FacemassError(Exception):
    """Bad input, or work that this machine cannot do. The message names the cause."""


class BrokenDriver(FacemassError):
    """A driver that builds nothing at all."""


class NeedsRange(FacemassError):
    """No data was found on which a kernel's results are finite."""


class RecipeError(FacemassError):
    """A recipe that cannot be read, replayed, built or trusted."""

    _step: int | None = None  # the index of the step at fault


class NotApplicable(RecipeError):
    """A sound recipe or strategy that does not suit this kernel, shape or device."""


class OtherMatrix(NotApplicable):
    """A step that relies on a property which this matrix lacks. That is worth no warning."""


class WrongResult(RecipeError):
    """A kernel that was built, ran, and failed verification."""


class DeviceFault(RecipeError):
    """A kernel that the device failed to run. Its context may be lost."""


class RecipeWarning(UserWarning):
    """A recipe was repaired or passed over. Results are still right."""


def at_step(error: RecipeError, index: int, name: str) -> RecipeError:
    located = type(error)(f"step {index + 1}, {name:.40}: {error}")
    located._step = index
    return located


def brief(error: BaseException, limit: int = 400) -> str:
    """Another library's exception on one line: loopy's can print the whole kernel."""
    text = " ".join(str(error).split())
    if not isinstance(error, FacemassError):
        text = f"{type(error).__name__}: {text}"
        text = text if len(text) <= limit else text[:limit] + "..."
    return text
