INSTRUCTION_SETS: tuple[str, ...]
OPENMP: bool
COMPILER: str
VERSION: str
