"""What a session keeps when it is resumed. Resuming never widens what is allowed."""

from collections.abc import Sequence

from msgspec.structs import replace

from wave_code.config.layers import with_lost_rules
from wave_code.config.options import Options
from wave_code.core.agent import Agent
from wave_code.protocol.entries import Choices


def current_choices(agent: Agent, options: Options) -> Choices:
    """Return what a resume would have to keep, as things stand."""
    given = agent.config.flags.permissions
    return Choices(
        model=options.model,
        effort=options.effort,
        plan_mode=agent.policy.mode == "plan",
        # A restored sandbox runs commands unasked, so one that must still ask is left to its file.
        sandbox=agent.policy.sandbox and not agent.policy.sandbox_asks,
        tools=options.only_tools,
        denied=_joined(options.denied, given.deny),
        asked=_joined(options.restored_asks, given.ask),
        system_prompt=options.system_prompt and agent.redact(options.system_prompt),
        append_system_prompt=agent.redact(options.append_system_prompt),
        check=agent.conversation.choices.check,
        file_rules=agent.config.file_rules,
        lost_rules=options.lost_rules,
    )


def save_choices(agent: Agent, options: Options) -> None:
    """Append the choices to the log, if they have changed."""
    if (choices := current_choices(agent, options)) != agent.conversation.choices:
        agent.log.append(choices)


def with_choices(options: Options, choices: Choices) -> Options:
    """Return `options` with a stored session's choices filled in where no flag outranks them."""
    system = options.system_prompt
    return replace(
        options,
        model=options.model or choices.model,
        effort=options.effort or choices.effort,
        system_prompt=choices.system_prompt if system is None else system,
        append_system_prompt=options.append_system_prompt or choices.append_system_prompt,
        sandbox=options.sandbox or (choices.sandbox and not options.sandbox_off),
        tools=choices.tools if options.tools is None else options.tools,
        restored_denials=_joined(options.restored_denials, choices.denied),
        restored_asks=_joined(options.restored_asks, choices.asked),
        lost_rules=with_lost_rules(options.lost_rules + choices.lost_rules, choices.file_rules),
    )


def without_restored(options: Options, before: Options, after: Options) -> Options:
    """Take back what a resume changed from `before` to `after`, unless it was changed again.

    The model stays, and so do the rules and the sandbox, under which jobs may be running.
    """
    names = ("system_prompt", "append_system_prompt", "tools")
    untouched = [name for name in names if getattr(options, name) == getattr(after, name)]
    return replace(options, **{name: getattr(before, name) for name in untouched})


def describe_restored(before: Options, choices: Choices, plan_mode: bool) -> str:
    """Return the notice of what a resume has brought back, or nothing."""
    after, restored = with_choices(before, choices), []
    if after.model != before.model:
        restored.append(f"the model {after.model}")
    if after.effort != before.effort:
        restored.append(f"effort {after.effort}")
    prompts = (after.system_prompt, after.append_system_prompt)
    if prompts != (before.system_prompt, before.append_system_prompt):
        restored.append("the system prompt")
    if plan_mode:
        restored.append("plan mode")
    if after.sandbox != before.sandbox:
        restored.append("the sandbox")
    if after.tools != before.tools:
        restored.append(f"--tools '{','.join(after.tools or ())}'")
    restored += [f"the deny rule {rule}" for rule in after.denied if rule not in before.denied]
    restored += [f"the ask rule {it}" for it in choices.asked if it not in before.restored_asks]
    if choices.check:
        restored.append(f"the check `{choices.check.command}`, which has not passed yet")
    return f"Restored from this session: {', '.join(restored)}." if restored else ""


def _joined(rules: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*rules, *more]))
