"""When a cron expression ticks."""

from datetime import datetime, timezone
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError


def zone_named(name: str) -> ZoneInfo:
    """In any letter case."""
    if key := _zones().get(name.lower()):
        return ZoneInfo(key)
    raise ValueError(f"{name!r} is not a time zone; name one as in UTC or Europe/Paris")


@cache
def _zones() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime"}}  # that one differs between machines


def next_tick(expression: str, zone: str, after: datetime) -> datetime | None:
    """The first tick later than `after`, in UTC. None if there is none for 50 years."""
    try:
        ticks = CronSim(expression, after.astimezone(zone_named(zone)))
    except CronSimError as error:
        raise ValueError(
            f"{expression!r} is not a cron expression: {str(error).lower()}. "
            "Its fields are minute, hour, day of month, month and day of week, as in '0 7 * * MON-FRI'"
        ) from None
    # In the hour that comes twice, a fixed time is that of the first, which may have passed.
    return next((tick.astimezone(timezone.utc) for tick in ticks if tick.timestamp() > after.timestamp()), None)
