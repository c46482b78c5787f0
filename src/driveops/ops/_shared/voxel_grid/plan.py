from driveops.core.plan import Plan, cached, streaming_plan
from driveops.core.platform import Platform


@cached
def plan_points(points: int, platform: Platform) -> Plan:
    if platform.rules == "cpu":
        return streaming_plan("point", points, 16, platform, multiple=16)
    each, remainder = divmod(points, platform.matrix_cores)
    shares = (each,) * (platform.matrix_cores - 1) + (each + remainder,)
    return Plan("point", tuple(share for share in shares if share), tile=max(each + remainder, 1))
