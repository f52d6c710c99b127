"""A simulation as an SVG chart: rooms stacked by status and version, under the desired number."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from html import escape
from itertools import count

from podsteward.model.durations import show_duration
from podsteward.rules.rooms.simulation import GROUPS, Frame

WIDTH, HEIGHT = 960, 440
LEFT, RIGHT, TOP, BOTTOM = 60, 760, 56, 396  # the plot's edges
INK, GRID, SHORTAGE = "#1f2933", "#dde2e8", "#d7263d"
# A hue for each version, from dark (occupied) to light (pending).
SHADES = (("#1d5fa8", "#79aee3", "#cfe3f7"), ("#b85c00", "#f2a14e", "#fde0bd"))
TIME_STEPS = (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600)
MOST_TICKS = 8


def draw_chart(name: str, frames: Sequence[Frame]) -> str:
    plot = _Plot(frames)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" height="{HEIGHT}"'
        f' font-family="Helvetica, Arial, DejaVu Sans, sans-serif" font-size="13" fill="{INK}" role="img">',
        f"<title>Simulated rooms of {escape(name)}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        f'<text x="{LEFT}" y="32" font-size="17" font-weight="bold">{escape(name)}: rooms by status and version</text>',
        *plot.axes(),
        *plot.layers(),
        "</svg>\n",
    ]
    return "\n".join(parts)


class _Plot:
    def __init__(self, frames: Sequence[Frame]) -> None:
        self._frames = frames
        self._seconds = max(1, int(frames[-1].elapsed.total_seconds()))
        most = max(1, *(max(frame.count(), frame.desired) for frame in frames))
        steps = (digit * 10**power for power in count() for digit in (1, 2, 5))
        self._room_step: int = next(step for step in steps if most < step * MOST_TICKS)
        self._most: int = (most // self._room_step + 1) * self._room_step

    def axes(self) -> Iterator[str]:
        for rooms in range(0, self._most + 1, self._room_step):
            y = self._y(rooms)
            yield f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{GRID}"/>'
            yield f'<text x="{LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{rooms}</text>'
        whole_days = 86400 * (self._seconds // (86400 * MOST_TICKS) + 1)
        step = next((step for step in TIME_STEPS if self._seconds <= step * MOST_TICKS), whole_days)
        for second in range(0, self._seconds + 1, step):
            label = show_duration(timedelta(seconds=second))
            yield f'<text x="{self._x(second)}" y="{BOTTOM + 26}" text-anchor="middle">{label}</text>'

    def layers(self) -> Iterator[str]:
        versions = dict.fromkeys([*self._frames[0].rooms, *(frame.version for frame in self._frames)])
        floor, keys = [0] * len(self._frames), []
        for shade, group in enumerate(GROUPS):
            for hue, version in enumerate(versions):
                rooms = (frame.rooms.get(version, {}).get(group, 0) for frame in self._frames)
                top, colour = [low + more for low, more in zip(floor, rooms, strict=True)], SHADES[hue][shade]
                yield f'<polygon points="{" ".join(self._steps(top) + self._steps(floor)[::-1])}" fill="{colour}"/>'
                floor = top
                keys.append((f"{group}, {version}", f'stroke="{colour}" stroke-width="13"'))
        dashes = f'stroke="{INK}" stroke-width="1.5" stroke-dasharray="5 3"'
        desired = self._steps([frame.desired for frame in self._frames])
        yield f'<polyline points="{" ".join(desired)}" fill="none" {dashes}/>'
        keys.append(("desired", dashes))
        if short := list(self._shortages()):
            yield from short
            keys.insert(0, ("matches waiting", f'stroke="{SHORTAGE}" stroke-width="5"'))
        for row, (label, stroke) in enumerate(reversed(keys)):
            y = TOP + 8 + 24 * row
            yield f'<path d="M{RIGHT + 16} {y}h20" {stroke}/><text x="{RIGHT + 44}" y="{y + 4}">{escape(label)}</text>'

    def _shortages(self) -> Iterator[str]:
        for frame, (start, end) in zip(self._frames, self._spans(), strict=True):
            if frame.waiting:
                yield f'<path d="M{start} {BOTTOM + 6}H{end + 0.5}" stroke="{SHORTAGE}" stroke-width="5"/>'

    def _spans(self) -> list[tuple[float, float]]:
        """The x range of each cycle, from its start to that of the next."""
        starts = [self._x(frame.elapsed.total_seconds()) for frame in self._frames]
        return list(zip(starts, [*starts[1:], RIGHT], strict=True))

    def _steps(self, values: Sequence[int]) -> list[str]:
        return [f"{x},{self._y(value)}" for span, value in zip(self._spans(), values, strict=True) for x in span]

    def _x(self, seconds: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * seconds / self._seconds, 1)

    def _y(self, rooms: int) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * rooms / self._most, 1)
