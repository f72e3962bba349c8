"""The former home of the rate schedules, until its last user has moved."""

from ontrain.training.rate_schedules import ConstantRate, CosineDecay, StepDecay
from ontrain.training.rate_schedules import RateSchedule as Schedule

__all__ = ["ConstantRate", "CosineDecay", "Schedule", "StepDecay"]
