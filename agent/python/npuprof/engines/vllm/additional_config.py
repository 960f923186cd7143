"""The keys of additional_config that are recorded, at any depth. It may hold anything else too.

They are those that bear on speed in the source of vllm-ascend 0.7 to 0.35, and of vLLM 0.35.
"""

_WORDS = (
    # Graphs and compilation
    "ascend_compilation_config ascend_fusion_config ascend_warmup_config "
    "enable_early_kernel_warmup enable_early_nz_warmup enable_frozen_parameter "
    "enable_graph_mode enable_npugraph_ex enable_static_kernel enable_super_kernel "
    "enable_view_optimize full_mode fuse_allreduce_rms fuse_muls_add fuse_norm_quant "
    "fuse_qknorm_rope fusion_ops_gmmswigluquant graph_batch_sizes graph_batch_sizes_init "
    "npugraph_ex_config pa_shape_list torchair_graph_config use_cached_graph "
    "use_cached_kv_cache_bytes use_cached_npu_graph xlite_graph_config "
    # Scheduling
    "SLO_limits_for_dynamic_batch ascend_scheduler_config batch_job_sched_config "
    "bubble_threshold chunked_prefill_for_mla decode_max_num_seqs "
    "decoder_append_prefill_enable dynamic_max_step dyntra_lb_config enable_balance_scheduling "
    "enable_chunked_prefill enable_diagnostics enable_pd_transfer end_step long_max_wait_ms "
    "long_prefill_token_threshold long_req_block_threshold low_available_tokens_threshold "
    "max_fit_chunk max_jobs max_long_partial_prefills min_chunk need_timing "
    "profiling_chunk_config recompute_scheduler_enable reserve_margin_blocks "
    "reserve_max_blocks scheduler_config short_decode_token_threshold "
    "short_request_first_config smooth_factor start_step "
    # Parallelism and communication
    "dp_allreduce_on_npu embedding_tensor_parallel_size enable_context_parallel enable_dsa_cp "
    "enable_flashcomm1 enable_flashcomm2_parallel_size enable_fused_mc2 enable_kvpp "
    "enable_matmul_allreduce enable_mc2_hierarchy_comm "
    "enable_pcp_embedding_lmhead_weight_sharding enable_pcp_o_proj_weight_sharding "
    "enable_prefill_mc2 enable_shared_expert_dp expert_tensor_parallel_size "
    "finegrained_tp_config flashcomm2_parallel_size gproj_tensor_parallel_size kvpp_config "
    "layer_sharding lmhead_tensor_parallel_size lmhead_tp_size mc2_comm_alg min_numel "
    "mlp_tensor_parallel_size olora_tensor_parallel_size oproj_tensor_parallel_size "
    "qkv_iproj_tensor_parallel_size quant_dtype quantized_all_reduce_config "
    "shared_expert_tensor_parallel_size sp_threshold "
    # Experts
    "absolute_balance_threshold algorithm_execution_interval combine_quant_mode "
    "cross_node_transfer_limit dynamic_eplb enable_force_eplb eplb_config "
    "eplb_heat_collection_stage eplb_policy_type expert_heat_collection_interval "
    "expert_map_path expert_map_record_path expert_offload_config expert_placement_path "
    "force_eplb_peak_to_mean gate_eplb init_redundancy_expert load_collection_phase "
    "load_risk_quantile load_window_bins mega_moe_max_tokens megamoe_shared_expert_fusion "
    "mix_placement num_device_experts num_iterations_eplb_update num_redundant_experts "
    "num_wait_worker_iterations placement_search_backtrack_limit protected_positions "
    "rank_transfer_limit relative_balance_threshold replica_search_beam_size "
    "replica_search_num_stages replica_search_radius stair_config suffix_experts "
    # Overlap and prefetching
    "attn down enable_async_exponential enable_cpu_binding enable_multistream_mla "
    "enable_multistream_moe enable_multistream_shared_expert enable_prefetch "
    "enable_prefill_optimizations gate_up mlp moe multistream_dsa_preprocess "
    "multistream_dsv4_dsa_overlap multistream_engram_overlap multistream_overlap_gate "
    "multistream_overlap_shared_expert o prefetch_ratio prefill_comm_compute_overlap qkv "
    "weight_prefetch_config "
    # Kernels, weights and the KV cache
    "c8_enable_reshape_optim capacity dram_size_per_dp_GB enable_hamming_sparse enable_kv_nz "
    "enable_kv_tnd enable_mlapo enable_sparse_c8 enable_sparse_li_c4 enable_sparse_li_c8 "
    "enable_sparse_sfa_c8 enable_sparse_sfa_turboquant enable_transpose_kv_cache_by_block "
    "enable_weight_nz_layout fp8_mode gdn_internal_prefill_checkpoints gdn_prefill_backend "
    "hamming_sparse kda_decode_backend kda_prefill_backend kda_prefill_checkpoint "
    "kda_prefill_conv kda_spec_decode_backend keep_device_kv_cache kv_cache_dtype "
    "mlapo_keep_prefill_weights sfa_dcp_force_tmajor_restore shared_engram "
    "sparse_kv_offload_config topk topk_buffer_size use_fused_overlap weight_nz_mode "
    # Sampling and speculation
    "budget_threshold budget_update_interval draft_window_size dynamic_spec_config "
    "enable_block_verify enable_entropy_verify enable_reduce_sample "
    "initial_verify_budget_per_req method_params min_verify_tokens posterior_alpha "
    "posterior_threshold rejection_sampler_config "
    # Debugging and training, which slow serving down
    "dump_config dump_config_path enable_batch_invariant enable_sleep_mode_extra_cleanup "
    "enable_training_consistency kv_pool_range_debug msmonitor_use_daemon refresh rl_config "
    "runtime_config_hot_reload sleep_mode_extra_cleanup torch_npu_profiler_with_stack "
    # In several of those groups
    "backend enable enabled method mode policy size threshold "
)
KEYS = frozenset(_WORDS.split())
