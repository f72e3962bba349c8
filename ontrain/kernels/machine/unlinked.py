"""Loads an object file with LLVM, where there is no linker to make a library of it."""

import llvmlite.binding as llvm


def address_in(object_file: bytes, symbol: str) -> int:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    address = engine.get_function_address(symbol)
    engine.detach()  # never freed: the pool's threads may still be in this code when Python ends
    return address
