/* Linked against, and never run. meson.build gives it its names. */
void stub(void);
__attribute__((used)) void stub(void)
{
}
