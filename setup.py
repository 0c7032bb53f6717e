"""Builds the compiled kernel. Where that fails, the install goes on and the engine uses NumPy."""

from setuptools import Extension, setup

kernel = Extension(
    "stream_app.engine._kernel",
    ["stream_app/engine/_kernel.cpp"],
    depends=[
        f"stream_app/engine/_kernel_{part}.hpp" for part in ("columns", "loops", "moments", "ramps")
    ],
    extra_compile_args=["-std=c++17", "-O2", "-g0", "-ffp-contract=fast"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
