from lowtune.lowering.ir import Module


class Arithmetic:
    """Collects lines of 32-bit integer arithmetic."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.lines: list[str] = []
        self.zero = self.emit("arith.constant 0")

    def emit(self, text: str) -> str:
        name = self._module.fresh_name()
        self.lines.append(f"{name} = {text} : i32")
        return name

    def __call__(self, operation: str, left: str, right: str | int) -> str:
        right = self.emit(f"arith.constant {right}") if isinstance(right, int) else right
        return self.emit(f"arith.{operation} {left}, {right}")
