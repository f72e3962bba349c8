from hypothesis import HealthCheck, settings

from ontrain.kernels.machine import workers

workers.IDLE_SECONDS = 600  # tests compile a kernel or two at a time, and a worker takes a second to start

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
