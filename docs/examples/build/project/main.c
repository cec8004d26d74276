#include <stdio.h>

/* Each part adds its own number as the program starts. */
int sum;

int main(void)
{
    printf("%d\n", sum);
    return 0;
}
