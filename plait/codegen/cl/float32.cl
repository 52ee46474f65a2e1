// The numbers that elementary.cl needs for float.
// Each polynomial is a minimax fit of the function's relative error, highest power first.

$FRACTION_BITS = 23;
$BIAS = 127;
$UNIT = 0x1p23f;
$TINY = 0x1p-126f;

// Its exponential rounds to zero.
$VANISHING = -105.0f;

$LOG2_E = 1.442695f;
$LN2 = 0.6931472f;
$LN2_REST = -1.9046542e-09f;
$SQRT_HALF = 0.70710677f;
$TWO_OVER_PI = 0.63661975f;

// Three positive parts of pi / 2, and the largest angle for which they and the polynomials suffice.
$HALF_PI_1 = 1.5707963f;
$HALF_PI_2 = 7.5497894e-08f;
$HALF_PI_3 = 5.3903025e-15f;
$LARGEST_ANGLE = 0x1p16f;

// exp(r) and exp2(r), for |r| <= ln(2) / 2 and 1 / 2.
$EXP_TERMS = 0.008289483f, 0.041898157f, 0.1666765f, 0.49999148f, 0.9999997f, 1;
$EXP2_TERMS = 0.0013269406f, 0.009671294f, 0.055507112f, 0.24022247f, 0.693147f, 1;

// (expm1(r) - r) / r^2, for |r| <= ln(2) / 2.
$EXPM1_TERMS = 0.0013870646f, 0.008366259f, 0.041667435f, 0.16666546f, 0.49999997f;

// sin(r) / r and cos(r) as functions of r^2, for |r| <= 0.79.
$SIN_TERMS = -0.00019516831f, 0.008332183f, -0.16666655f, 1;
$COS_TERMS = 2.4431201e-05f, -0.0013887304f, 0.041666646f, -0.5f, 1;

// (log1p(f) - f) / f^2, for sqrt(1/2) <= 1 + f <= sqrt(2).
$LOG_TERMS = 0.08739429f, -0.14309408f, 0.14916946f, -0.16570106f, 0.1996215f, -0.25001782f, 0.33333948f, -0.4999999f;

$T $log1p_near_zero($T f) {
    return fma(f * f, $HORNER(f, $LOG_TERMS), f);
}
