#include "textflag.h"

// BEGIN puts dst in DI, src in SI, the elements to convert in CX and zero in AX.
// It skips to done if there are none.
#define BEGIN \
	MOVQ    dst_base+0(FP), DI  \
	MOVQ    src_base+24(FP), SI \
	MOVQ    src_len+32(FP), CX  \
	ANDQ    $-8, CX             \
	XORQ    AX, AX              \
	CMPB    ·hasVectors(SB), $0 \
	CMOVQEQ AX, CX              \
	TESTQ   CX, CX              \
	JEQ     done

#define REPEAT(label) \
	ADDQ $8, AX \
	CMPQ AX, CX \
	JLT  label  \
	VZEROUPPER

TEXT ·hasF16C(SB), NOSPLIT, $0-1
	MOVL  $1, AX
	CPUID
	BTL   $29, CX
	SETCS ret+0(FP)
	RET

TEXT ·vectorToFloat16(SB), NOSPLIT, $0-56
	BEGIN

loop:
	VMOVUPS   (SI)(AX*4), Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	REPEAT(loop)

done:
	MOVQ CX, ret+48(FP)
	RET

TEXT ·vectorFromFloat16(SB), NOSPLIT, $0-56
	BEGIN

loop:
	VCVTPH2PS (SI)(AX*2), Y0
	VMOVUPS   Y0, (DI)(AX*4)
	REPEAT(loop)

done:
	MOVQ CX, ret+48(FP)
	RET

TEXT ·vectorToBFloat16(SB), NOSPLIT, $0-56
	BEGIN
	VPCMPEQD Y3, Y3, Y3
	VPSRLD   $31, Y3, Y4 // 1
	VPSRLD   $17, Y3, Y3 // 0x7fff

loop:
	VMOVUPS      (SI)(AX*4), Y0
	VCMPPS       $3, Y0, Y0, Y2 // all ones for a NaN
	VPSRLD       $16, Y0, Y1
	VPAND        Y4, Y1, Y1
	VPADDD       Y3, Y0, Y0
	VPADDD       Y1, Y0, Y0
	VPOR         Y2, Y0, Y0
	VPSRLD       $16, Y0, Y0
	VEXTRACTI128 $1, Y0, X1
	VPACKUSDW    X1, X0, X0
	VMOVDQU      X0, (DI)(AX*2)
	REPEAT(loop)

done:
	MOVQ CX, ret+48(FP)
	RET

TEXT ·vectorFromBFloat16(SB), NOSPLIT, $0-56
	BEGIN

loop:
	VPMOVZXWD (SI)(AX*2), Y0
	VPSLLD    $16, Y0, Y0
	VMOVUPS   Y0, (DI)(AX*4)
	REPEAT(loop)

done:
	MOVQ CX, ret+48(FP)
	RET
