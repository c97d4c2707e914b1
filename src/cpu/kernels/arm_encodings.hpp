// Arm's optional instructions by their encodings. An assembler only takes their names if the whole file is built for a
// processor that has them, and the directives that lift that differ between assemblers and their versions.
#pragma once

#if defined(__aarch64__)

// Gives each vector register's number a symbol, so that inline assembly can compute with `%0`.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set .Lbaton_v\\n, \\n\n"
    ".endr");

/// The instruction with this opcode on the asm statement's operands: the destination, and then one or two sources.
#define BATON_ARM_UNARY(opcode) ".inst " #opcode " + .Lbaton_%0 + (.Lbaton_%1 << 5)"
#define BATON_ARM_BINARY(opcode) BATON_ARM_UNARY(opcode) " + (.Lbaton_%2 << 16)"

#define BATON_SDOT BATON_ARM_BINARY(0x4e809400)
#define BATON_USDOT BATON_ARM_BINARY(0x4e809c00)
#define BATON_BFDOT BATON_ARM_BINARY(0x6e40fc00)
#define BATON_SMMLA BATON_ARM_BINARY(0x4e80a400)
#define BATON_USMMLA BATON_ARM_BINARY(0x4e80ac00)
#define BATON_BFMMLA BATON_ARM_BINARY(0x6e40ec00)
#define BATON_BFCVTN BATON_ARM_UNARY(0x0ea16800)

#endif
