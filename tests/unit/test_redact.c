#include "proto/redact.h"
#include "suite.h"

static void assert_redacted(const char *text, const char *expected)
{
    char once[256], twice[256];

    ck_assert_str_eq(redact(once, sizeof(once), text), expected);
    ck_assert_str_eq(redact(twice, sizeof(twice), once), expected);
}

START_TEST(a_url_loses_its_credentials_and_query)
{
    assert_redacted("https://me:pw@hub:8443/m?sig=pw#pw", "https://hub:8443/m");
    assert_redacted("https://pw@hub/m", "https://hub/m");
    assert_redacted("redis://:pw@[::1]:6379/0", "redis://[::1]:6379/0");
    assert_redacted("s3://bucket?to=a@b&sig=pw", "s3://bucket");
    assert_redacted("https://me:pw@hub/m?to=a@b&sig=pw", "https://hub/m");
    assert_redacted("https://proxy/https://me:pw@hub/m", "https://proxy/https://hub/m");
    assert_redacted("s3://secret:pw@bucket/m", "s3://bucket/m");
}
END_TEST

START_TEST(a_password_need_not_be_escaped)
{
    assert_redacted("s3://AKIA:p/w+p/w@bucket/m", "s3://bucket/m");
    assert_redacted("https://me:p@w@hub/m", "https://hub/m");
    assert_redacted("https://me:p@w/pw@hub/m", "https://hub/m");
    assert_redacted("https://me:p?w#pw@hub/m", "https://hub/m");
    assert_redacted("https://me:p w@hub/m", "https://hub/m");
    assert_redacted("https://me:12pw/pw@hub/m", "https://hub/m");
    assert_redacted("https://me@corp.example:pw@hub/m", "https://hub/m");
}
END_TEST

START_TEST(what_is_around_a_url_stays)
{
    assert_redacted("{\"a\": \"s3://me:p\\\"w@b/m?pw\", \"n\": 1}",
                    "{\"a\": \"s3://b/m\", \"n\": 1}");
    assert_redacted("['s3://me:pw@a?pw', 's3://me:pw@b?pw']", "['s3://a', 's3://b']");
    assert_redacted("no (http://me:pw@a/m?pw). Why? Ask me@b", "no (http://a/m). Why? Ask me@b");
}
END_TEST

START_TEST(a_value_goes_if_its_name_is_a_secrets)
{
    assert_redacted("{\"db\": {\"Password\": \"p w\", \"n\": 1}}",
                    "{\"db\": {\"Password\": \"***\", \"n\": 1}}");
    assert_redacted("{'api_key': ['pw', 'pw'], 'n': 1}", "{'api_key': \"***\", 'n': 1}");
    assert_redacted("Config(hf_token='p\\'w', n=1)", "Config(hf_token='***', n=1)");
    assert_redacted("serve --api-key pw --port 1", "serve --api-key *** --port 1");
    assert_redacted("['--api-key', 'pw', 'm']", "['--api-key', '***', 'm']");
    assert_redacted("AWS_SECRET_ACCESS_KEY=p/w n=1", "AWS_SECRET_ACCESS_KEY=*** n=1");
    assert_redacted("Authorization: Bearer pw", "Authorization: ***");
}
END_TEST

START_TEST(other_text_is_kept)
{
    static const char *const texts[] = {
        "Qwen/Qwen3-8B",
        "/models/a?b#2",
        "hf://org/model@revision",
        "https://hub:8443/model@revision",
        "ollama://llama3:8b",
        "tcp://[::1]:5555",
        "{\"max_tokens\": 8, \"bytes_per_token\": 1.5, \"tokenizer\": \"auto\"}",
        "the password is not here",
        "://",
        "",
    };

    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
        assert_redacted(texts[i], texts[i]);
}
END_TEST

START_TEST(a_text_is_cut_only_afterwards)
{
    char buffer[12];

    ck_assert_str_eq(redact(buffer, sizeof(buffer), "s3://me:pwpwpwpwpw@bucket/m"), "s3://bucket");
}
END_TEST

START_TEST(a_facts_key_counts_as_its_name)
{
    char buffer[32];

    ck_assert_str_eq(redact_fact(buffer, sizeof(buffer), "setting.apiKey", "pw"), "***");
    ck_assert_str_eq(redact_fact(buffer, sizeof(buffer), "setting.apiKey", ""), "");
    ck_assert_str_eq(redact_fact(buffer, sizeof(buffer), "setting.eos_token", "2"), "2");
    ck_assert_str_eq(redact_fact(buffer, sizeof(buffer), "warning.first_token", "late"), "late");
}
END_TEST

SUITE("redact", a_url_loses_its_credentials_and_query, a_password_need_not_be_escaped,
      what_is_around_a_url_stays, a_value_goes_if_its_name_is_a_secrets, other_text_is_kept,
      a_text_is_cut_only_afterwards, a_facts_key_counts_as_its_name)
