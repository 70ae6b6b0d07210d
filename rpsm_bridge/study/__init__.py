"""The one validated specification that every interface uses."""

from rpsm_bridge.study.spec import Study

__all__ = ["Study"]
