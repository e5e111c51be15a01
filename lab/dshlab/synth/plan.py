"""The skeleton of a session: turns, steps and calls that add up to the size and surface asked.

A session is a series of eras with a compaction after each but the last. The last era is the
final surface, and the earlier ones take up whatever seq is left, so the two vary independently.
"""

from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from dshlab.log.errors import LabError
from dshlab.log.formats import FORMATS
from dshlab.synth import shape
from dshlab.synth.recipe import Recipe

TURN_EVENTS = 5  # Two inbox splices, start, prompt, end.
STEP_EVENTS = 3  # Start, reply, end.
CALL_EVENTS = 2
OPENING_EVENTS = 5  # Three of policy, request header and context; the system message is apart.
RESTART_EVENTS = 2  # Marker and request header.
COMPACTION_EVENTS = 4
# Events and surface nodes that each fault appends.
FAULT_SIZE = {
    None: (0, 0),
    "torn-tail": (0, 0),
    "open-turn": (4, 0),
    "stalled-turn": (6, 0),
    "dangling-call": (16, 3),
}

# An era holds at most this much text, so that the harness does not compact on resuming.
ERA_DELTAS = 200_000
_MAX_ERA_NODES = 5_000
_EVENTS_PER_PLAIN_NODE = 2.9  # Without chunks.
# From v2 a reply is one event, so 1M seq of field-sized replies would be 5 GB. They shrink instead.
_STREAM_DELTAS_IN_LOG = 1_500_000


@dataclass
class Era:
    turns: list[list[int]]  # The number of tool calls in each step.
    fixed_events: int
    spare_events: int  # Chunks where those are events; else small bookkeeping events.
    step_deltas: float

    @property
    def text_scale(self) -> float:
        """Prompts and tool results shrink along with the replies."""
        return min(1, self.step_deltas / shape.USUAL_STEP_DELTAS)


@dataclass
class SessionPlan:
    eras: list[Era]
    restarts_before: set[int]  # Turn numbers.


def plan_session(recipe: Recipe, rng: Random) -> SessionPlan:
    log_format = FORMATS[recipe.format]
    streams = log_format.chunks_are_events
    fault_events, fault_nodes = FAULT_SIZE[recipe.fault]
    other_nodes = log_format.system_on_surface + fault_nodes
    events = recipe.seq - OPENING_EVENTS - log_format.system_on_surface - fault_events
    density = _density(recipe)
    usual_nodes = max(2, int(events / density.events_per_node))

    if recipe.surface_nodes is not None:
        nodes = recipe.surface_nodes - other_nodes
    elif recipe.compactions is not None:
        nodes = max(3, usual_nodes // (recipe.compactions + 1))
    else:
        nodes = usual_nodes if usual_nodes < 1.4 * density.era_nodes else density.era_nodes
    last_events = min(round(nodes * density.events_per_node), max(ERA_DELTAS, 12 * nodes))
    compactions = recipe.compactions
    if compactions is None:
        compacts = events - last_events > max(last_events / 2, 40) and nodes > 2
        compactions = max(1, round((usual_nodes - nodes) / density.era_nodes)) if compacts else 0
    nodes -= bool(compactions)  # The summary is a node.
    if nodes < 2:
        least = other_nodes + 2 + bool(compactions)
        raise LabError(f"This log needs at least {least} surface nodes.")

    restarts = recipe.restarts
    if restarts is None:
        restarts = max(recipe.forks, int(usual_nodes / shape.NODES_PER_RESTART + 0.7))
    events -= COMPACTION_EVENTS * compactions + RESTART_EVENTS * restarts
    if events < max(nodes, (compactions + 1) * (TURN_EVENTS + STEP_EVENTS)):
        raise _too_small(recipe)
    turn_nodes = max(2, (usual_nodes if compactions else nodes) // (restarts + 1))

    def draw_era(era_events: int, era_nodes: int, exact: bool, thinning: float = 1) -> Era:
        turns, used = _draw_turns(recipe, rng, era_nodes, turn_nodes, era_events, exact)
        if used > events or not turns:
            raise _too_small(recipe)
        step_deltas = density.step_deltas * thinning
        return Era(turns, used, max(0, era_events - used), step_deltas)

    last = draw_era(
        min(last_events, events * 9 // 10) if compactions else events,
        nodes,
        exact=recipe.surface_nodes is not None,
        thinning=min(1, density.era_nodes / nodes),
    )
    eras = []
    events_left = events - last.fixed_events - last.spare_events
    for eras_left in range(compactions, 0, -1):
        share = events_left // eras_left
        events_left -= share
        era_nodes = max(2, int(share / density.events_per_node)) if streams else share
        eras.append(draw_era(share, era_nodes, exact=False))
    eras.append(last)
    return SessionPlan(eras, _spread_restarts(restarts, sum(len(era.turns) for era in eras)))


class _Density(NamedTuple):
    step_deltas: int
    events_per_node: float
    era_nodes: int


def _density(recipe: Recipe) -> _Density:
    step_deltas = recipe.step_deltas or shape.USUAL_STEP_DELTAS
    if FORMATS[recipe.format].chunks_are_events:
        # The 6 is a node's share of the events that frame turns, steps and calls.
        events_per_node = step_deltas / shape.NODES_PER_STEP + 6
        era_nodes = max(3, min(_MAX_ERA_NODES, int(ERA_DELTAS / events_per_node)))
        return _Density(step_deltas, events_per_node, era_nodes)
    if not recipe.step_deltas:
        step_deltas = max(4, min(step_deltas, 5 * _STREAM_DELTAS_IN_LOG // recipe.seq))
    era_nodes = int(ERA_DELTAS * shape.NODES_PER_STEP / step_deltas)
    return _Density(step_deltas, _EVENTS_PER_PLAIN_NODE, max(3, min(_MAX_ERA_NODES, era_nodes)))


def _spread_restarts(restarts: int, turn_count: int) -> set[int]:
    """Evenly, with one before the last turn."""
    if restarts >= turn_count:
        raise LabError(f"{restarts} restarts need more than the {turn_count} turns of this log.")
    return {turn_count - n * (turn_count - 1) // restarts for n in range(restarts)}


def _draw_turns(
    recipe: Recipe, rng: Random, nodes: int, turn_nodes: int, events: int, exact: bool
) -> tuple[list[list[int]], int]:
    """Turns of `nodes` surface nodes, and their events. Unless `exact`, stop at `events`."""
    turns = []
    used = 0
    closing_events = TURN_EVENTS + STEP_EVENTS
    while nodes >= 2 and (exact or used + closing_events <= events):
        room = min(nodes, turn_nodes) - 2  # A turn has a prompt and a closing reply.
        used += closing_events
        steps = []
        # When events are scarce, long turns spend the fewest on each node.
        crowded = exact and (events - used) < _EVENTS_PER_PLAIN_NODE * nodes
        for _ in range(room if crowded else shape.STEPS_IN_TURN.draw(rng) - 1):
            calls = recipe.tool_calls
            calls = min(room - 1, shape.CALLS_IN_STEP.draw(rng) if calls is None else calls)
            step_events = STEP_EVENTS + CALL_EVENTS * calls
            if calls < 1 or (not exact and used + step_events > events):
                break
            steps.append(calls)
            room -= calls + 1
            used += step_events
        steps.append(0)
        nodes -= 1 + len(steps) + sum(steps)
        if nodes == 1 and exact:  # Too few for a turn of its own.
            steps.append(0)
            used += STEP_EVENTS
            nodes = 0
        turns.append(steps)
    return turns, used


def _too_small(recipe: Recipe) -> LabError:
    return LabError(
        f"{recipe.seq:,} events cannot hold that many surface nodes, compactions and restarts. "
        "A surface node takes about three events."
    )
