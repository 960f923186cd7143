#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "agent/npuprof.h"
#include "files.h"
#include "proto/arena.h"

#define JSON_SIZE_MAX (64 << 20) /* a quantiser's description has a line for each tensor */
#define FORMATS_MAX 64
#define WORD_SIZE 48

/* Of the model's config.json. The Python plug-ins state the same. */
// clang-format off
static const char *const keys[] = {
    "model_type", "num_hidden_layers", "hidden_size", "intermediate_size", "vocab_size",
    "num_attention_heads", "num_key_value_heads", "head_dim",
    "q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim",
    "sliding_window", "use_sliding_window", "max_window_layers", "sliding_window_pattern",
    "layer_types", "n_routed_experts", "num_experts", "num_local_experts", "num_experts_per_tok",
    "moe_intermediate_size", "n_shared_experts", "shared_expert_intermediate_size",
    "first_k_dense_replace", "moe_layer_freq", "decoder_sparse_step", "mlp_only_layers", NULL,
};
static const char *const matrices[] = {
    "q_proj", "k_proj", "v_proj", "o_proj", "qkv_proj", "wqkv", "wo", "q_a_proj", "q_b_proj",
    "kv_a_proj_with_mqa", "kv_b_proj", "gate_proj", "up_proj", "gate_up_proj", "down_proj",
    "w1", "w2", "w3", "lm_head", NULL,
};
// clang-format on

/* How many tensors of one matrix have one scheme. */
struct format {
    const char *owner, *matrix;
    char scheme[WORD_SIZE];
    unsigned count;
};

struct formats {
    struct format items[FORMATS_MAX];
    size_t count;
};

static void describe_datum(const char *name, struct datum datum)
{
    char key[2 * WORD_SIZE], value[CATALOG_VALUE_MAX];

    snprintf(key, sizeof(key), "model.%s", name);
    if (datum.kind == DATUM_LIST)
        snprintf(value, sizeof(value), "[%.*s]", (int)(datum.end - datum.at), datum.at);
    else
        datum_copy(datum, value, WORD_SIZE);
    if (datum.kind != DATUM_NONE)
        npuprof_describe(key, value);
}

/* `tensor` is like "model.layers.3.mlp.experts.7.up_proj.weight", and is cut here. */
static bool name_matrix(char *tensor, struct format *format)
{
    char *dot = strrchr(tensor, '.');

    if (!dot || strcmp(dot, ".weight") != 0)
        return false;
    *dot = '\0';
    dot = strrchr(tensor, '.');
    format->owner = strstr(tensor, ".shared_expert") ? "shared_experts."
                    : strstr(tensor, ".experts.")    ? "experts."
                                                     : "";
    for (const char *const *matrix = matrices; *matrix; matrix++)
        if (strcmp(dot ? dot + 1 : tensor, *matrix) == 0)
            format->matrix = *matrix;
    return format->matrix;
}

static bool is_same_matrix(const struct format *a, const struct format *b)
{
    return a->matrix == b->matrix && strcmp(a->owner, b->owner) == 0;
}

static bool count_format(struct formats *formats, const struct format *format)
{
    struct format *known = formats->items;

    while (known < formats->items + formats->count &&
           !(is_same_matrix(known, format) && strcmp(known->scheme, format->scheme) == 0))
        known++;
    if (known == formats->items + FORMATS_MAX)
        return false;
    if (known == formats->items + formats->count)
        formats->items[formats->count++] = *format;
    known->count++;
    return true;
}

static void describe_format(const struct formats *formats, const struct format *format)
{
    char key[2 * WORD_SIZE], value[CATALOG_VALUE_MAX];
    int size = 0;

    for (const struct format *f = formats->items; f < formats->items + formats->count; f++)
        if (is_same_matrix(f, format))
            size += snprintf(value + size, sizeof(value) - size, "%s%s:%u", size ? " " : "",
                             f->scheme, f->count);
    snprintf(key, sizeof(key), "model.format.%s%s", format->owner, format->matrix);
    npuprof_describe(key, value);
}

static void describe_formats(struct datum description)
{
    struct formats formats = { .count = 0 };
    struct datum key, item;
    char tensor[256];

    while (scan_next(&description, &key, &item)) {
        struct format format = { 0 };

        if ((datum_is(key, "kv_cache_type") || datum_is(key, "kv_quant_type")) &&
            datum_is(item, "C8"))
            npuprof_describe("model.kv_cache_dtype", "int8");
        if (datum_is(key, "fa_quant_type") && item.kind == DATUM_TEXT && item.end > item.at)
            npuprof_describe("model.not_covered", "quantised attention");
        datum_copy(key, tensor, sizeof(tensor));
        datum_copy(item, format.scheme, sizeof(format.scheme));
        if (name_matrix(tensor, &format) && !count_format(&formats, &format))
            return;
    }
    for (size_t i = 0; i < formats.count; i++)
        describe_format(&formats, &formats.items[i]);
}

/* Gives the text that `ret` points into, to be freed; or NULL. */
static char *read_json(const char *folder, const char *name, struct datum *ret)
{
    char path[2 * PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), "%s/%s", folder, name);
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) || status.st_size > JSON_SIZE_MAX)
        return NULL;

    char *text = malloc(status.st_size + 2);
    ssize_t size = text ? file_read(path, text, status.st_size + 2) : -1;
    if (size > 0 && scan_object(text, size, SYNTAX_JSON, ret))
        return text;
    free(text);
    return NULL;
}

/* Older checkpoints have the method in the name of their description. */
static void describe_quantization(const char *folder, struct datum method)
{
    char word[WORD_SIZE], name[2 * WORD_SIZE];
    struct datum description;

    datum_copy(method, word, sizeof(word));
    snprintf(name, sizeof(name), "quant_model_description_%s.json", word);
    npuprof_describe("model.quantization", word);

    char *text = read_json(folder, "quant_model_description.json", &description)
                     ?: read_json(folder, name, &description);
    if (text)
        describe_formats(description);
    free(text);
}

static bool is_above_one(struct datum deployment, const char *name)
{
    int64_t size;

    return datum_integer(scan_field(deployment, name), &size) && size > 1;
}

static void describe_parallelism(struct datum deployment, bool spans_nodes)
{
    describe_datum("tensor_parallel_size", scan_field(deployment, "worldSize"));
    if (is_above_one(deployment, "moe_ep"))
        npuprof_describe("model.expert_parallel", "true");
    if (spans_nodes || is_above_one(deployment, "dp") || is_above_one(deployment, "pp") ||
        is_above_one(deployment, "cp") || is_above_one(deployment, "sp"))
        npuprof_describe("model.not_covered", "MindIE on several nodes, or with dp, pp, cp or sp,");
}

void model_describe(struct datum deployment, bool spans_nodes)
{
    char folder[PATH_MAX];
    struct datum configuration;

    datum_copy(scan_field(deployment, "modelWeightPath"), folder, sizeof(folder));

    char *text = folder[0] ? read_json(folder, "config.json", &configuration) : NULL;
    if (!text)
        return;
    for (const char *const *key = keys; *key; key++)
        describe_datum(*key, scan_field(configuration, *key));
    describe_datum("dtype", scan_field(configuration, "dtype"));
    describe_datum("dtype", scan_field(configuration, "torch_dtype"));
    describe_parallelism(deployment, spans_nodes);

    struct datum method = scan_field(configuration, "quantize");
    if (method.kind == DATUM_TEXT && !datum_is(method, "float"))
        describe_quantization(folder, method);
    else
        describe_datum("quantization", scan_field(scan_field(configuration, "quantization_config"),
                                                  "quant_method"));
    free(text);
}
