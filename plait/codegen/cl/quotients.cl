// Division by a constant of moderate size, on a GPU.

// The compiler folds the reciprocal, and one correction by the remainder gives the rounded quotient (Markstein's theorem).
// That fails near the ends of the range.
$S $divide_by_constant($S a, $S b) {
    $S reciprocal = 1 / b, rough = a * reciprocal;
    return fabs(a) > 0x1p-80f && fabs(a) < 0x1p100f ? fma(fma(rough, -b, a), reciprocal, rough) : a / b;
}
