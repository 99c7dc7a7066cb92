# What `--limits web` stands for. For another device, copy this, edit it, and give its path to --limits.
max_binding_bytes: 134217728
max_buffer_bytes: 268435456
max_storage_buffers: 8
max_workgroup_bytes: 16384
max_workgroup_invocations: 256
max_workgroups: 65535
max_texture_size: 8192
max_texture_units: 16
