"""What all targets share: a code builder, the printing of expressions four lanes at a time, and the maths library."""
