"""What a tool is. It declares what it touches, and never checks permission itself."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from wave_code.core.jobs import Jobs
from wave_code.core.late_checks import LateChecks
from wave_code.core.workspace import Workspace
from wave_code.permissions.policy import Policy
from wave_code.protocol.access import Access
from wave_code.protocol.errors import ToolError
from wave_code.protocol.messages import Image, ToolCall
from wave_code.protocol.model import ToolSpec
from wave_code.protocol.text import first_few, one_line

if TYPE_CHECKING:
    from wave_code.system.coverage import Coverage

A = TypeVar("A")
MAX_LABEL = 400  # characters
_REMARKS = ("description", "explanation", "reason")  # models add these, and they change nothing


class NoArgs(Struct, frozen=True):
    pass


class Output(Struct, frozen=True):
    """`text` and `images` go to the model; `summary` and `diff` are for the screen."""

    text: str
    summary: str = ""  # a few words, such as "13 lines" or "exit 1"
    diff: str = ""  # unified
    images: tuple[Image, ...] = ()
    is_error: bool = False
    exit_code: int | None = None  # of a command that ran to its end
    changed: bool = False  # for a tool whose access does not show that it may have changed files
    written: tuple[str, ...] = ()  # absolute paths; that of a `Writes` access is added
    transcript: str = ""  # the path of the log of the subagent that it ran
    quiet: bool = False  # the screen shows its effect elsewhere, so it needs no row
    detail: str = ""  # lines for the screen, under the row
    job_id: str = ""  # of the job that it left running


async def _refuse_call(*args: object, **keywords: object) -> Output:
    raise ToolError("No other tool can be called from here.")


async def _learn_nothing(output: str) -> None:
    pass


class ToolContext(Struct, frozen=True, kw_only=True):
    call_id: str
    workspace: Workspace
    policy: Policy  # for what a call meets on its way: a search's hits, a sandbox's paths
    jobs: Jobs
    progress: Callable[[str], None]  # shows the latest lines of output
    # Puts a further access, such as a redirect, through the one permission path.
    # Raises `ToolError` if it is refused.
    permit: Callable[[Access], Awaitable[None]]
    agent_type: str = ""  # the kind of subagent that made the call
    # Runs another tool for the same agent, as `dispatch.call_tool` does.
    call: Callable[..., Awaitable[Output]] = _refuse_call
    coverage: "Coverage | None" = None  # what the checkpoint before this call holds, if it has one
    result_tokens: int = 40_000  # the most that one result may take of this model's window
    # Tells the model something at its next step, even after the call has ended.
    remind: Callable[[str], None] = lambda text: None
    # Teaches `workspace.redact` the secrets that a command's output may show.
    learn_from_output: Callable[[str], Awaitable[None]] = _learn_nothing
    late_checks: LateChecks = msgspec.field(default_factory=LateChecks)  # of this agent's edits


class Tool(ABC, Generic[A]):
    name: str
    description: str
    args_type: type[A]
    concurrent = False  # may run beside its concurrent neighbours in one reply
    keeps_result = False  # its calls and results hold words that are never cleared
    may_background = False  # the user can move a running call to the background
    guide = ""  # what ToolSearch adds to the schema, once for all the tools that share it
    main_only = False  # subagents never get it
    label_argument = ""  # the argument that says what a call is about, if it is not the first
    deferred = False  # requests carry only its name, if the agent has the tools that stand in
    stands_in = False  # it is one of the two through which deferred tools are used
    output_limit: int | None = 50_000  # characters; the dispatcher moves the rest to a file

    @cached_property
    def spec(self) -> ToolSpec:
        args_type: type = self.args_type
        return ToolSpec(self.name, self.description, parameters(args_type))

    def forward(self, call: ToolCall) -> ToolCall:
        """Return the call that this one stands for. Hooks, rules and the user see only that one."""
        return call

    def label(self, arguments: dict[str, Any]) -> str:
        """Return what a call is about, for the screen. The arguments are not yet checked."""
        name = self.label_argument or next(iter(self.spec.parameters.get("properties", ())), "")
        value = arguments.get(name)
        return one_line(value, MAX_LABEL) if isinstance(value, str) else ""

    def parse(self, arguments: dict[str, Any]) -> A:
        """Check a call's arguments, and convert them.

        Raises `msgspec.ValidationError` or `ToolError`. Lax, since models send "5" for 5.
        """
        known = self.spec.parameters.get("properties", {})
        unknown = [key for key in arguments if key not in known and key not in _REMARKS]
        if unknown := [key for key in unknown if arguments[key] is not None]:
            # Dropped in silence, one such as `workdir` would make the result wrong.
            raise ToolError(
                f"Not run: {self.name} has no parameter {first_few(unknown, 5)}. "
                f"It takes: {', '.join(known) or 'none'}."
            )
        given = {key: arguments[key] for key in known if arguments.get(key) is not None}
        return msgspec.convert(given, self.args_type, strict=False)

    @abstractmethod
    def access(self, args: A, workspace: Workspace) -> Access: ...

    async def preview(self, args: A, workspace: Workspace) -> str:
        """Return the diff to show when asking. Raises `ToolError` if the call is bound to fail."""
        return ""

    @abstractmethod
    async def run(self, args: A, ctx: ToolContext) -> Output:
        """Do the work. Raises `ToolError` or `OSError` to fail. Cleans up when it is cancelled."""


_NOISE = {"title", "default", "$defs", "additionalProperties"}


@cache
def parameters(args_type: type) -> dict[str, Any]:
    """Return the schema of a `Struct`, with references inlined and null left out of unions."""
    schema = msgspec.json.schema(args_type)
    return _lean(schema, schema.get("$defs", {}))


def _lean(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    lean: dict[str, Any] = {}
    for key, value in schema.items():
        if key == "$ref":
            target = _lean(definitions[value.rpartition("/")[2]], definitions)
            lean |= {k: v for k, v in target.items() if k != "description"}  # a docstring
        elif key == "anyOf":
            choices = [_lean(c, definitions) for c in value if c != {"type": "null"}]
            lean |= choices[0] if len(choices) == 1 else {key: choices}
        elif key == "properties":
            lean[key] = {name: _lean(field, definitions) for name, field in value.items()}
        elif key == "items":
            lean[key] = _lean(value, definitions)
        elif key == "enum":
            lean |= {"type": "string", key: [choice for choice in value if choice is not None]}
        elif key not in _NOISE and value != []:
            lean[key] = value
    return lean
