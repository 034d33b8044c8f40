from lowtune.lowering.analysis.polynomials import Polynomial
from lowtune.lowering.analysis.symbolic import Symbolic
from lowtune.lowering.ir import Module, Value


class Arithmetic:
    """Collects lines of integer arithmetic."""

    def __init__(self, module: Module, bits: int = 32) -> None:
        self._module, self._bits = module, bits
        self.lines: list[str] = []
        self.zero = self.emit("arith.constant 0")

    def emit(self, text: str, source: str = "") -> str:
        name = self._module.fresh_name()
        self.lines.append(f"{name} = {text} : {source}i{self._bits}")
        return name

    def __call__(self, operation: str, left: str, right: str | int) -> str:
        right = self.emit(f"arith.constant {right}") if isinstance(right, int) else right
        return self.emit(f"arith.{operation} {left}, {right}")

    def converted(self, name: str, bits: int) -> str:
        if bits == self._bits:
            return name
        return self.emit(f"arith.{'extsi' if bits < self._bits else 'trunci'} {name}", f"i{bits} to ")

    def evaluated(self, scalars: Polynomial, symbolic: Symbolic) -> str:
        """Its parts may wrap, as long as the sum fits."""
        total = self.zero
        for product, factor in scalars.terms:
            term = self.emit(f"arith.constant {factor}")
            for atom in product:
                assert isinstance(atom, Value)
                bits = symbolic.width(atom)
                assert bits is not None
                term = self("muli", self.converted(atom.name, bits), term)
            total = self("addi", term, total)
        return total
