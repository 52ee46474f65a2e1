// Forms that suit a CPU's vector instructions.

// x86's maximum gives b when either is NaN. Setting every bit makes a NaN too, and is cheaper than a blend.
$T $maximum($T a, $T b) {
    return as_$T(as_$I(a > b ? a : b) | (a != a ? ($I)-1 : ($I)0));
}

$T $minimum($T a, $T b) {
    return as_$T(as_$I(a < b ? a : b) | (a != a ? ($I)-1 : ($I)0));
}
