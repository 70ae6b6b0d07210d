"""The regions that can contain an instance, relative to one base instance, in any skeleton.

A region is the terminal set of a path under bridge burning. Every result is conservative:
it may list a region that is empty in all skeletons, and never omits one that is not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from rpsm_bridge.relational.model import Route
from rpsm_bridge.relational.paths import Path, list_next_steps
from rpsm_bridge.relational.schema import Schema, Step


@dataclass(frozen=True, eq=False)
class Region:
    """What `path` reaches or, with `beyond`, the `item`s that its continuations reach.

    RegionIndex interns regions, so identity is equality and hashing is cheap.
    """

    path: Path
    item: str
    beyond: bool
    single: bool

    def __str__(self) -> str:
        return f"{str(self.path)[:-1]}, ..., {self.item}]" if self.beyond else str(self.path)


Crossing = Callable[[Region], tuple[Region, ...]]


class RegionIndex:
    """The regions from one entity: paths of up to `depth` steps, and the extensions of each.

    Longer paths are merged, not dropped, so no depth can hide a connection.
    """

    def __init__(self, schema: Schema, base: str, depth: int) -> None:
        self.schema, self.base, self.depth = schema, base, depth
        self._intern_region = cache(self._create_region)
        self._get_prefix = cache(self._truncate_region)
        self.origin = self.get_region(Path(base))
        self.can_overlap = cache(self._can_overlap)
        self.build_crossing = cache(self._build_crossing)
        self._cross_step = cache(self._list_step_targets)

    def get_region(self, path: Path, beyond: str | None = None) -> Region:
        if len(path.steps) > self.depth:
            path, beyond = Path(self.base, path.steps[: self.depth]), path.terminal
        return self._intern_region(path, beyond)

    @staticmethod
    def _create_region(path: Path, beyond: str | None) -> Region:
        single = not (beyond or path.reaches_many)
        return Region(path, beyond or path.terminal, bool(beyond), single)

    def _truncate_region(self, region: Region, steps: int) -> Region:
        return self.get_region(Path(self.base, region.path.steps[:steps]))

    def _can_overlap(self, first: Region, second: Region) -> bool:
        """Whether one instance can lie in both."""
        if first is second or first.item != second.item:
            return first is second
        short, long = sorted(
            (first, second), key=lambda region: (len(region.path.steps), region.beyond)
        )
        steps = short.path.steps
        if not short.beyond and long.path.steps[: len(steps)] == steps:
            return False  # A path burns what its own prefixes reach.
        if long.beyond or steps[-1] != long.path.steps[-1]:
            return True
        is_on_relationship = short.path.ends_on_relationship
        has_unique_predecessor = (
            steps[-1].direction != "both" if is_on_relationship else not steps[-1].from_many
        )
        return not has_unique_predecessor or self.can_overlap(
            self._get_prefix(short, -1), self._get_prefix(long, -1)
        )

    def _build_crossing(self, route: Route, as_written: bool) -> Crossing:
        """Return a function from an instance's region to the regions in which `route` may end.

        Bridge burning is not symmetric: a route walked backwards from the base need not end in
        the terminal set of the reversed path, unless it repeats one step and so is a distance.
        """
        is_on_relationship = route.starts_on_relationship or route.ends_on_relationship
        exact = as_written or (len(set(route.steps)) == 1 and not is_on_relationship)

        @cache
        def cross_route(start: Region) -> tuple[Region, ...]:
            if start is self.origin and exact:
                return (self.get_region(Path(self.base, route.steps, route.ends_on_relationship)),)
            # A route visits no instance twice, so it enters a region of one instance only once.
            walks = [(start, frozenset([start] if start.single else []))]
            for position, step in enumerate(route.steps, start=1):
                move: Callable[[Region, Step], list[Region]] = self._cross_step
                if position == 1 and route.starts_on_relationship:
                    move = self._list_row_targets
                elif position == len(route.steps) and route.ends_on_relationship:
                    move = self._list_entered_rows
                extended_walks = (
                    (target, visited | {target} if target.single else visited)
                    for source, visited in walks
                    for target in move(source, step)
                    if target not in visited
                )
                walks = list(dict.fromkeys(extended_walks))
            return tuple(dict.fromkeys(region for region, _ in walks))

        return cross_route

    def _list_step_targets(self, region: Region, step: Step) -> list[Region]:
        """A neighbour is either unvisited, and on the extended path, or burnt on a prefix."""
        steps = region.path.steps
        if region.beyond:
            targets = [self.get_region(region.path, step.end)]
        elif step in list_next_steps(self.schema, region.path):
            targets = [self.get_region(Path(self.base, (*steps, step)))]
        else:
            return [self._get_prefix(region, -1)]
        length = len(steps) + region.beyond
        for prefix_length in range(len(steps), -1, -1):
            # In both cases the current instance would itself have been burnt earlier.
            precedes_region = prefix_length < length - 1 and steps[prefix_length].undoes(step)
            has_other_source = (
                prefix_length > 0 and steps[prefix_length - 1] == step and not step.from_many
            )
            prefix = self._get_prefix(region, prefix_length)
            if prefix.item == step.end and not (precedes_region or has_other_source):
                targets.append(prefix)
        return targets

    def _list_entered_rows(self, region: Region, step: Step) -> list[Region]:
        """A row of an entity is new, or is one of those by which the path arrived."""
        if region.beyond:
            return [self.get_region(region.path, step.relationship)]
        steps, targets = region.path.steps, []
        if step in list_next_steps(self.schema, region.path):
            targets.append(self.get_region(Path(self.base, (*steps, step), True)))
        if steps and step.undoes(steps[-1]):
            targets.append(self.get_region(Path(self.base, steps, True)))
        return targets

    def _list_row_targets(self, region: Region, step: Step) -> list[Region]:
        """A row leads to its target entity, or back to the entity from which the path entered."""
        if region.beyond:
            return self._cross_step(region, step)
        arrival, previous_region = region.path.steps[-1], self._get_prefix(region, -1)
        target_regions = self._cross_step(previous_region, step) if step == arrival else []
        return [*target_regions, previous_region] if step.undoes(arrival) else target_regions
