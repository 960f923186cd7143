# page.awk PART TEMPLATE: fills in a manual page.

FILENAME == ARGV[1] { part = part $0 "\n"; next }
$0 == "@PART@" { printf "%s", part; next }
{ sub(/@VERSION@/, version); sub(/@CONFIG_DIR@/, config_dir); print }
