/* Every pass, in the order that `irc opt --list-passes` shows. Define PASS(name) and include. */

/* Graph clean-up and rewrites. */
PASS(canonicalize_bindings)
PASS(dead_code_elimination)
PASS(lambda_lift)
PASS(fold_constant)
PASS(normalize)
PASS(eliminate_common_subexpr)
PASS(topological_sort)
PASS(convert_to_dataflow)
PASS(to_non_dataflow)
PASS(inline_private_functions)
PASS(expand_tuple_arguments)
PASS(remove_unused_parameters)
PASS(remove_unused_outputs)
PASS(attach_global_symbol)
PASS(decompose_ops_for_inference)
PASS(simplify_operators)
PASS(remove_redundant_reshape)
PASS(reorder_permute_dims_after_concat)
PASS(fold_scale_and_shift)
PASS(adjust_matmul_order)
PASS(combine_parallel_matmul)

/* Legalization and fusion. */
PASS(legalize_ops)
PASS(annotate_tir_op_pattern)
PASS(fuse_ops)
PASS(fuse_tir)
PASS(rewrite_dataflow_reshape)

/* Scheduling. */

/* Weights and memory. */
PASS(lift_transform_params)
PASS(call_tir_rewrite)
PASS(static_plan_block_memory)
PASS(kill_after_last_use)
PASS(dataflow_use_inplace_calls)
PASS(bundle_model_params)

/* Lowering of loops. */
PASS(lower_init_block)
PASS(place_allocations)
PASS(convert_blocks_to_opaque)
PASS(lower_match_buffer)
PASS(lower_opaque_block)
PASS(compact_buffer_allocation)
PASS(flatten_buffer)
PASS(simplify)
PASS(vectorize_loop)
PASS(unroll_loop)
PASS(remove_no_op)
PASS(narrow_data_type)
PASS(loop_partition)
PASS(inject_virtual_thread)
PASS(storage_rewrite)
PASS(common_subexpr_elim)
