// Elementary functions for a CPU with fma. Each reduces its argument to a short interval and takes a polynomial there.
// They are inlined, whereas a call of the driver's function spills every vector register.
//
// Adding 1.5 * UNIT to a number rounds it to an integer, and leaves that integer in the low bits of the sum.
// Limits are written as comparisons that a NaN fails, so that it passes through.

// p * 2^n, where the low bits of `rounded` hold n + 2 * BIAS. With two factors, denormals and overflow come out right.
$T $scaled($T p, $T rounded) {
    $U both = as_$U(rounded) << $FRACTION_BITS, first = as_$U(rounded) >> 1 << $FRACTION_BITS;
    return p * as_$T(first) * as_$T(both - first);
}

$T $limited($T x, $S low, $S high) {
    x = x < low ? ($T)low : x;
    return x > high ? ($T)high : x;
}

// x - n ln(2)
$T $less_octaves($T x, $T n) {
    return fma(n, -($T)$LN2_REST, fma(n, -($T)$LN2, x));
}

$T $exp($T x) {
    const $S rounder = 1.5f * $UNIT + 2 * $BIAS;
    x = $limited(x, $VANISHING, ($BIAS + 2) * $LN2);
    $T rounded = fma(x, ($T)$LOG2_E, ($T)rounder), r = $less_octaves(x, rounded - rounder);
    return $scaled($HORNER(r, $EXP_TERMS), rounded);
}

// The same bits where x is not positive. One factor then reaches the denormals, if the polynomial is scaled down.
$T $exp_nonpositive($T x) {
    const $S rounder = 1.5f * $UNIT + $BIAS + 2 * $FRACTION_BITS, down = 1 / ($UNIT * $UNIT);
    x = x < $VANISHING ? ($T)$VANISHING : x;
    $T rounded = fma(x, ($T)$LOG2_E, ($T)rounder), r = $less_octaves(x, rounded - rounder);
    return $HORNER(r, $EXP_TERMS; down) * as_$T(as_$U(rounded) << $FRACTION_BITS);
}

$T $exp2($T x) {
    const $S rounder = 1.5f * $UNIT + 2 * $BIAS;
    x = $limited(x, -($BIAS + $FRACTION_BITS + 2), $BIAS + 2);
    $T rounded = x + rounder, r = x - (rounded - rounder);
    return $scaled($HORNER(r, $EXP2_TERMS), rounded);
}

// (2^n exp(r) - 1) / 2, where the low bits of `rounded` hold n + BIAS - 1. Halving keeps the largest 2^n finite.
$T $halved_expm1($T r, $T rounded) {
    $T scale = as_$T(as_$U(rounded) << $FRACTION_BITS);
    return fma(fma(r * r, $HORNER(r, $EXPM1_TERMS), r), scale, scale - 0.5f);
}

$T $expm1($T x) {
    const $S rounder = 1.5f * $UNIT + $BIAS - 1;
    $T y = $limited(x, -2 * $FRACTION_BITS, ($BIAS + 1.25f) * $LN2), rounded = fma(y, ($T)$LOG2_E, ($T)rounder);
    return fabs(x) < 2 * $TINY ? x : 2 * $halved_expm1($less_octaves(y, rounded - rounder), rounded);
}

// tanh(x) = h / (h + 1), with h = expm1(2 x) / 2. Where n is large h hardly matters, so one part of ln(2) is enough.
$T $tanh($T x) {
    const $S rounder = 1.5f * $UNIT + $BIAS - 1;
    $T y = 2 * fabs(x);
    y = y > 2 * $FRACTION_BITS ? ($T)(2 * $FRACTION_BITS) : y;
    $T rounded = fma(y, ($T)$LOG2_E, ($T)rounder);
    $T h = $halved_expm1(fma(rounded - rounder, -($T)$LN2, y), rounded);
    return as_$T(as_$U(h / (h + 1)) | (as_$U(x) & as_$U(($T)-0.0f)));
}

// Writes x as 2^n m with m between sqrt(1/2) and sqrt(2), and gives log(m). Special values of the logarithm go in n.
$T $log_of_mantissa($T x, $T *n) {
    const $U one = as_$U(($T)1), low = as_$U(($T)$SQRT_HALF);
    const $U tiny = as_$U(($T)$TINY), infinity = as_$U(($T)INFINITY);
    $T offset = $UNIT + $BIAS;
    if ($ANY(as_$U(x) - tiny >= infinity - tiny)) {
        offset = x < $TINY ? offset + $FRACTION_BITS : offset;
        offset = x > 0 ? (x < INFINITY ? offset : -x) : x == 0 ? ($T)INFINITY : ($T)NAN;
        x = x < $TINY ? x * $UNIT : x;
    }
    $U bits = as_$U(x) + (one - low);
    *n = as_$T(bits >> $FRACTION_BITS | as_$U(($T)$UNIT)) - offset;
    return $log1p_near_zero(as_$T((bits & (tiny - 1)) + low) - 1);
}

$T $log($T x) {
    $T n, rest = $log_of_mantissa(x, &n);
    return fma(n, ($T)$LN2, rest);
}

$T $log2($T x) {
    $T n, rest = $log_of_mantissa(x, &n);
    return fma(rest, ($T)$LOG2_E, n);
}

// What 1 + x loses to rounding comes back through the derivative.
$T $log1p($T x) {
    $T sum = 1 + x, rough = $log(sum);
    return sum == 1 ? x : fabs(rough) < INFINITY ? rough + (x - (sum - 1)) / sum : rough;
}

// sin(x + quarters * pi / 2), for |x| up to LARGEST_ANGLE.
$T $turned_sine($T x, int quarters) {
    const $S rounder = 1.5f * $UNIT;
    $T rounded = fma(x, ($T)$TWO_OVER_PI, ($T)rounder), n = rounded - rounder;
    $T r = fma(n, -($T)$HALF_PI_3, fma(n, -($T)$HALF_PI_2, fma(n, -($T)$HALF_PI_1, x))), square = r * r;
    $T sine = r * $HORNER(square, $SIN_TERMS), cosine = $HORNER(square, $COS_TERMS);
    $U quadrant = as_$U(rounded) + quarters;
    $T value = as_$I(quadrant << ($BITS - 1)) < 0 ? cosine : sine;
    return as_$T(as_$U(value) ^ (quadrant >> 1 << ($BITS - 1)));
}

// Huge angles go to the driver, one by one: PoCL's vector forms spoil the small lanes beside a huge one.
$T $sine($T x, int quarters) {
    $T result = $turned_sine(x, quarters);
    if ($ANY(fabs(x) > $LARGEST_ANGLE)) {
        union { $T all; $S each[$LANES]; } angles = {x}, sines = {result};
        #pragma unroll 1
        for (int k = 0; k < $LANES; k++)
            if (fabs(angles.each[k]) > $LARGEST_ANGLE)
                sines.each[k] = quarters ? cos(angles.each[k]) : sin(angles.each[k]);
        result = sines.all;
    }
    return result;
}

$T $sin($T x) {
    return $sine(x, 0);
}

$T $cos($T x) {
    return $sine(x, 1);
}

$T $tan($T x) {
    return $sine(x, 0) / $sine(x, 1);
}
