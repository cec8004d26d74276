static int is_leap(int year)
{
    return year % 4 == 0;
}

/* The test. */
int main(void)
{
    return !(is_leap(2024) && is_leap(2000) && !is_leap(2023) && !is_leap(1900));
}
