/* kvm-error: makes KVM stop the guest that runs it. It takes a signal on a stack at an address with
 * no RAM. KVM must then emulate the kernel's XSAVE to that stack, which it cannot. */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#define UNASSIGNED_ADDRESS 0xe0000000

enum {
    STACK_BYTES = 64 << 10
};

static void handle(int number)
{
}

int main(void)
{
    void *memory = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED,
                        open("/dev/mem", O_RDWR), UNASSIGNED_ADDRESS);
    if (memory == MAP_FAILED)
        err(1, "cannot map /dev/mem");
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = STACK_BYTES}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
    errx(1, "KVM went on");
}
