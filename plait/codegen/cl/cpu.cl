// Forms that suit a CPU's vector instructions.

// x86's maximum gives b when either is NaN. Setting every bit makes a NaN too, and is cheaper than a blend.
$T $maximum($T a, $T b) {
    return as_$T(as_$I(a > b ? a : b) | (a != a ? ($I)-1 : ($I)0));
}

$T $minimum($T a, $T b) {
    return as_$T(as_$I(a < b ? a : b) | (a != a ? ($I)-1 : ($I)0));
}

$T $driver_fmod($T a, $T b) {
    return fmod(a, b);
}

// Intel's runtime may give the divisor itself, if that is nearly denormal.
$T $fmod($T a, $T b) {
    $T rest = $driver_fmod(a, b);
    return fabs(rest) == fabs(b) ? copysign(($T)0, a) : rest;
}
