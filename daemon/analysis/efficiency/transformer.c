#include "analysis/efficiency/transformer.h"

#include <math.h>

#include "base/text.h"

#define LAYERS_MAX 4096

/* All have gated feed-forward layers. Each that transformers has is tested against its code. */
static const char *const covered_types[] = {
    "deepseek_v2", "deepseek_v3", "ernie4_5",   "gemma",   "gemma2",    "gemma3_text",
    "glm",         "glm4",        "glm4_moe",   "granite", "internlm2", "internlm3",
    "kimi_k2",     "llama",       "minimax_m2", "mistral", "mixtral",   "olmo2",
    "phi3",        "qwen2",       "qwen2_moe",  "qwen3",   "qwen3_moe", "seed_oss",
};

struct builder {
    struct transformer *model;
    struct model_facts *facts;
    double layers, hidden, heads, ranks; /* the last: of tensor parallelism */
    double dtype_bits, value_bytes, cache_bytes;
};

/* Some layers' copies of one weight matrix. */
struct matrix {
    const char *names; /* as checkpoints call it */
    double inputs, outputs;
    /* How often each is there, over all ranks. A fused matrix's later parts read no input. */
    double weight_copies, input_copies, output_copies;
};

static struct demand product(const struct builder *builder, struct matrix matrix,
                             struct matrix_format format)
{
    double flops = 2 * matrix.inputs * matrix.outputs * matrix.weight_copies;
    double values = matrix.inputs * matrix.input_copies + matrix.outputs * matrix.output_copies;

    return (struct demand){ flops, values * builder->value_bytes, flops * format.slowness };
}

/* Adds `uses` products to `sum`. Gives the bytes of one layer's weights. */
static double add_product(struct builder *builder, struct demand *sum, double uses,
                          struct matrix matrix)
{
    struct matrix_format format = model_format(builder->facts, matrix.names, builder->dtype_bits);

    demand_add(sum, product(builder, matrix, format), uses);
    return matrix.inputs * matrix.outputs * matrix.weight_copies * format.weight_bytes;
}

static void add_to_each_layer(struct builder *builder, struct matrix matrix)
{
    struct transformer *model = builder->model;

    model->per_step.bytes +=
        builder->layers * add_product(builder, &model->per_token, builder->layers, matrix);
}

/* What all kinds of attention have: the heads' inputs and outputs, and the cache's new entry. */
static void add_heads(struct builder *builder, double key_size, double value_size, double cached)
{
    struct transformer *model = builder->model;
    double sizes = builder->heads * (key_size + value_size);

    model->per_pair =
        (struct demand){ 2 * sizes, .flops_16 = 2 * sizes *
                                                matrix_format_of(0, builder->dtype_bits).slowness };
    model->decode_context_bytes = model->prefill_context_bytes = cached * builder->cache_bytes;
    model->per_token.bytes +=
        builder->layers * (sizes * builder->value_bytes + model->decode_context_bytes);
    add_to_each_layer(builder, (struct matrix){ "o_proj wo", builder->heads * value_size,
                                                builder->hidden, 1, 1, builder->ranks });
}

/* With fewer key heads than ranks, each rank still has one. */
static void add_grouped_attention(struct builder *builder)
{
    double hidden = builder->hidden;
    double size = model_size(builder->facts, "head_dim", floor(hidden / builder->heads));
    double key_heads = model_size(builder->facts, "num_key_value_heads", builder->heads);
    double copies = fmax(1, builder->ranks / key_heads), keys = key_heads * size;

    add_to_each_layer(builder, (struct matrix){ "q_proj qkv_proj wqkv", hidden,
                                                builder->heads * size, 1, builder->ranks, 1 });
    add_to_each_layer(builder,
                      (struct matrix){ "k_proj qkv_proj wqkv", hidden, keys, copies, 0, copies });
    add_to_each_layer(builder,
                      (struct matrix){ "v_proj qkv_proj wqkv", hidden, keys, copies, 0, copies });
    add_heads(builder, size, size, 2 * keys * copies);
}

/* Each rank has the whole latent cache, and the matrices that lead to the latents. */
static void add_latent_attention(struct builder *builder)
{
    struct model_facts *facts = builder->facts;
    double hidden = builder->hidden, heads = builder->heads, ranks = builder->ranks;
    double query_rank = model_count(facts, "q_lora_rank", 0);
    double latent = model_size(facts, "kv_lora_rank", NAN);
    double plain = model_size(facts, "qk_nope_head_dim", NAN);
    double rotary = model_size(facts, "qk_rope_head_dim", NAN);
    double value = model_size(facts, "v_head_dim", NAN);

    if (query_rank)
        add_to_each_layer(builder,
                          (struct matrix){ "q_a_proj", hidden, query_rank, ranks, ranks, ranks });
    add_to_each_layer(builder,
                      (struct matrix){ query_rank ? "q_b_proj" : "q_proj", query_rank ?: hidden,
                                       heads * (plain + rotary), 1, ranks, 1 });
    add_to_each_layer(builder, (struct matrix){ "kv_a_proj_with_mqa", hidden, latent + rotary,
                                                ranks, ranks, ranks });
    add_to_each_layer(builder,
                      (struct matrix){ "kv_b_proj", latent, heads * (plain + value), 1, ranks, 1 });
    add_heads(builder, plain + rotary, value, (latent + rotary) * ranks);

    /* A prefill attends to keys and values that are expanded for each head. */
    builder->model->prefill_context_bytes = heads * (plain + rotary + value) * builder->value_bytes;
}

struct mlp_names {
    const char *gate, *up, *down;
};

#define MLP_NAMES(prefix)                                                                         \
    (struct mlp_names)                                                                            \
    {                                                                                             \
        prefix "gate_proj " prefix "gate_up_proj " prefix "w1",                                   \
            prefix "up_proj " prefix "gate_up_proj " prefix "w3", prefix "down_proj " prefix "w2" \
    }

/* A gated feed-forward block, split over `ranks`. Gives the bytes of its weights. */
static double add_mlp(struct builder *builder, struct mlp_names names, double width, double uses,
                      double ranks)
{
    struct demand *sum = &builder->model->per_token;
    double hidden = builder->hidden;

    sum->bytes += uses * 3 * width * builder->value_bytes; /* the activation function */
    return add_product(builder, sum, uses,
                       (struct matrix){ names.gate, hidden, width, 1, ranks, 1 }) +
           add_product(builder, sum, uses, (struct matrix){ names.up, hidden, width, 1, 0, 1 }) +
           add_product(builder, sum, uses,
                       (struct matrix){ names.down, width, hidden, 1, 1, ranks });
}

/* One that every token passes. */
static void add_dense_mlp(struct builder *builder, struct mlp_names names, double width,
                          double layers)
{
    double sharers = model_size(builder->facts, "mlp_shared_by", 1);

    if (width > 0 && layers > 0)
        builder->model->per_step.bytes +=
            layers * add_mlp(builder, names, width, layers, builder->ranks * sharers) / sharers;
}

static void add_experts(struct builder *builder, double layers)
{
    struct transformer *model = builder->model;
    struct model_facts *facts = builder->facts;
    double width = model_size(facts, "moe_intermediate_size intermediate_size", NAN);
    struct matrix router = { NULL,           builder->hidden, model->experts,
                             builder->ranks, builder->ranks,  builder->ranks };

    model->experts_per_token = fmin(model_size(facts, "num_experts_per_tok", NAN), model->experts);
    model->expert_sharers = model_size(facts, "experts_shared_by", 1);

    double ranks =
        model_flag(facts, "expert_parallel", false) ? 1 : builder->ranks * model->expert_sharers;
    model->expert_bytes = layers * add_mlp(builder, MLP_NAMES("experts."), width,
                                           layers * model->experts_per_token, ranks);
    add_dense_mlp(builder, MLP_NAMES("shared_experts."),
                  model_count(facts, "shared_expert_intermediate_size",
                              width * model_count(facts, "n_shared_experts", 0)),
                  layers);

    demand_add(&model->per_token,
               product(builder, router, matrix_format_of(builder->dtype_bits, builder->dtype_bits)),
               layers);
    model->per_step.bytes +=
        layers * router.inputs * router.outputs * router.weight_copies * builder->value_bytes;
}

/* `list` is like "[0, 2]". */
static bool lists_layer(const char *list, long layer)
{
    for (char *end; list && *(list += strcspn(list, "0123456789")); list = end)
        if (strtol(list, &end, 10) == layer)
            return true;
    return false;
}

/* DeepSeek and Qwen each have their way to say which. */
static double count_expert_layers(struct builder *builder)
{
    struct model_facts *facts = builder->facts;
    long period = (long)model_size(facts, "moe_layer_freq", 1);
    long qwen_period = (long)model_size(facts, "decoder_sparse_step", 1);
    const char *dense = model_text(facts, "mlp_only_layers");
    double count = 0;

    for (long layer = (long)model_count(facts, "first_k_dense_replace", 0);
         layer < (long)builder->layers; layer++)
        count +=
            layer % period == 0 && (layer + 1) % qwen_period == 0 && !lists_layer(dense, layer);
    return count;
}

static void add_feed_forward(struct builder *builder)
{
    builder->model->experts =
        model_count(builder->facts, "n_routed_experts num_experts num_local_experts", 0);

    double sparse = builder->model->experts ? count_expert_layers(builder) : 0;
    if (sparse > 0)
        add_experts(builder, sparse);
    if (sparse < builder->layers)
        add_dense_mlp(builder, MLP_NAMES(""), model_size(builder->facts, "intermediate_size", NAN),
                      builder->layers - sparse);
}

static void add_output(struct builder *builder)
{
    double sharers = model_size(builder->facts, "lm_head_shared_by", 1);
    struct matrix head = {
        "lm_head", builder->hidden,          model_size(builder->facts, "vocab_size", NAN),
        1,         builder->ranks * sharers, 1
    };

    builder->model->per_step.bytes +=
        add_product(builder, &builder->model->per_logit, 1, head) / sharers;
}

static double count_sliding_layers(struct builder *builder, const char *type)
{
    struct model_facts *facts = builder->facts;
    const char *kinds = model_text(facts, "layer_types");
    double layers = builder->layers, count = 0;

    if (kinds) {
        for (; (kinds = strstr(kinds, "sliding")); kinds++)
            count++;
        return fmin(count, layers);
    }
    if (text_after(type, "qwen"))
        return model_flag(facts, "use_sliding_window", false)
                   ? fmax(0, layers - model_count(facts, "max_window_layers", 0))
                   : 0;
    if (text_equal(type, "gemma2"))
        return ceil(layers / 2);
    if (text_equal(type, "gemma3_text"))
        return layers - floor(layers / model_size(facts, "sliding_window_pattern", 6));
    return layers;
}

static bool is_covered(const char *type)
{
    for (size_t i = 0; i < LENGTH(covered_types); i++)
        if (text_equal(type, covered_types[i]))
            return true;
    return false;
}

/* "bfloat16", "torch.float32", "fp8_e4m3" or "int8". */
static double dtype_bits(struct model_facts *facts, const char *key, double fallback)
{
    const char *name = model_text(facts, key);

    if (!name || text_equal(name, "auto"))
        return fallback;

    long bits = strtol(name + strcspn(name, "0123456789"), NULL, 10);
    if (bits != 8 && bits != 16 && bits != 32)
        model_refuse(facts, "a model.%s of %.32s is not covered", key, name);
    return (double)bits;
}

bool transformer_init(struct transformer *model, struct model_facts *facts)
{
    const char *type = model_text(facts, "model_type");
    struct builder builder = { model, facts };

    *model = (struct transformer){ 0 };
    if (model_text(facts, "not_covered"))
        model_refuse(facts, "%.150s is not covered", model_text(facts, "not_covered"));
    if (!type)
        model_refuse(facts, MODEL_NOT_STATED);
    else if (!is_covered(type))
        model_refuse(facts, "models of the type %.64s are not covered", type);
    if (!type || facts->reason[0])
        return false;

    builder.layers = model_size(facts, "num_hidden_layers", NAN);
    builder.hidden = model_size(facts, "hidden_size", NAN);
    builder.heads = model_size(facts, "num_attention_heads", NAN);
    builder.ranks = model_size(facts, "tensor_parallel_size", 1);
    builder.dtype_bits = dtype_bits(facts, "dtype", 16);
    builder.value_bytes = builder.dtype_bits / 8;
    builder.cache_bytes = dtype_bits(facts, "kv_cache_dtype", builder.dtype_bits) / 8;
    if (builder.layers > LAYERS_MAX) {
        model_refuse(facts, "models of over %d layers are not covered", LAYERS_MAX);
        return false;
    }

    model->chips = builder.ranks * model_size(facts, "pipeline_parallel_size", 1);
    model->window = model_count(facts, "sliding_window", 0);
    model->sliding_layers = model->window ? count_sliding_layers(&builder, type) : 0;
    model->full_layers = builder.layers - model->sliding_layers;
    if (model_text(facts, "kv_lora_rank"))
        add_latent_attention(&builder);
    else
        add_grouped_attention(&builder);
    add_feed_forward(&builder);
    if (!model_flag(facts, "pooling", false))
        add_output(&builder);
    return !facts->reason[0];
}

/*
 * Which experts a step reads is not recorded. This is the number to expect if tokens choose evenly,
 * and if the replicas that share the experts have batches like this one.
 */
static double experts_read(const struct transformer *model, double tokens)
{
    double missed = 1 - model->experts_per_token / model->experts;

    return model->experts * (1 - pow(missed, tokens * model->expert_sharers)) /
           model->expert_sharers;
}

struct demand transformer_step(const struct transformer *model, double tokens, double logits)
{
    struct demand demand = model->per_step;

    demand_add(&demand, model->per_token, tokens);
    demand_add(&demand, model->per_logit, logits);
    if (model->expert_bytes > 0)
        demand.bytes += model->expert_bytes * experts_read(model, tokens);
    return demand;
}

/* Of a whole sequence, in which each token sees itself and those before it, up to a window. */
static double causal_pairs(double length, double window)
{
    double growing = fmin(length, window);

    return growing * (growing + 1) / 2 + (length - growing) * growing;
}

struct demand transformer_attention(const struct transformer *model, double tokens, double length,
                                    bool is_prefill)
{
    double before = fmax(0, length - tokens);
    double pairs = model->full_layers * (length - before) * (length + before + 1) / 2;
    double context = model->full_layers * length;

    if (model->sliding_layers > 0) {
        pairs += model->sliding_layers *
                 (causal_pairs(length, model->window) - causal_pairs(before, model->window));
        context += model->sliding_layers * fmin(length, model->window + tokens - 1);
    }

    struct demand demand = { .bytes = context * (is_prefill ? model->prefill_context_bytes
                                                            : model->decode_context_bytes) };
    demand_add(&demand, model->per_pair, pairs);
    return demand;
}
