"""XLA's flags for tiny programs on the CPU, where optimising takes longer than running."""

from importlib.metadata import version

_FLAGS = [
    "--xla_backend_optimization_level=0",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    # `default_devices` would add this, and the cache tells programs apart by their flags.
    "--xla_backend_extra_options=xla_cpu_disable_loop_unrolling",
]
if version("jaxlib").startswith("0.10."):  # An unknown flag is fatal, and later versions lack this.
    _FLAGS.append("--xla_cpu_use_fusion_emitters=false")

QUICK_COMPILATION = " ".join(_FLAGS)
