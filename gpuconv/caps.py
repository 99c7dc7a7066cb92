"""How large a model or a config may be. These hold on every device, and lie well above real use."""

MAX_ELEMENTS = 2**31 - 1  # in one tensor, since kernels index with 32-bit integers
MAX_RANK = 64  # axes of one tensor, which is all that numpy allows
MAX_KNOWN_ELEMENTS = 2**24  # in a tensor that conversion has to compute, to learn a shape or a condition
MAX_NODES = 200_000  # in a file, after inlining its functions, and in the IR after unrolling
MAX_DEPTH = 24  # subgraphs, functions and nested models, one within another; protobuf itself stops near 32
MAX_ADDED_STEPS = 4096  # that splitting may add to a plan
MAX_TRIPS = 1_000_000  # of one loop
MAX_SPARSE_BYTES = 2**30  # that the sparse tensors of a model take once their zeros are written out
MAX_YAML_BYTES = 2**20  # in a config or a file of limits
MAX_YAML_EXPANDED = 2**22  # characters in a config, once its aliases are expanded
MAX_JOBS = 10_000  # of a config, once its patterns and matrices are expanded
MAX_CONTEXT = 1 << 20  # tokens
MAX_SAMPLE_TEXT_BYTES = 2**25  # in a file of text to calibrate on
