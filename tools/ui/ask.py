"""A question, over whatever is on the screen."""

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from reprise.tools.ui.texts import plain


class Ask(ModalScreen[str | None]):
    """With a `value` it asks for text, and with none for yes or no. The answer is None for no."""

    BINDINGS = [
        Binding("escape,n,ctrl+c", "dismiss"),
        Binding("y", "dismiss('yes')"),
    ]

    def __init__(self, question: str, value: str | None = None, secret: bool = False) -> None:
        super().__init__()
        self._question = question
        self._value = value
        self._secret = secret

    def compose(self) -> ComposeResult:
        with Vertical():
            yield VerticalScroll(Static(plain(self._question)), can_focus=self._value is None)
            if self._value is None:
                yield Static(Text("y yes · n no", "dim"))
            else:
                yield Input(self._value, password=self._secret, compact=True)
                yield Static(Text("enter confirms · esc cancels", "dim"))

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)
