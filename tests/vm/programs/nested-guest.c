/* nested-guest: runs a tiny guest under KVM, which counts in a register and in its memory, and
 * spends nearly all its time doing so. Each time the count wraps, this checks it and adds a byte to
 * /run/load.0. It exits with 1 if the guest goes wrong. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdint.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MEMORY_BYTES = 0x2000,
    COUNT_ADDRESS = 0x1000,
    ROUND_STEPS = 0x10000,
};

/* In real mode, at address 0. */
static const uint8_t code[] = {
    0x66, 0x40,                   /* again: inc eax */
    0x66, 0xff, 0x06, 0x00, 0x10, /*        inc dword [COUNT_ADDRESS] */
    0x85, 0xc0,                   /*        test ax, ax */
    0x75, 0xf5,                   /*        jnz again */
    0x66, 0xe7, 0x10,             /*        out 0x10, eax */
    0xeb, 0xf0,                   /*        jmp again */
};

static int require(int result, const char *step)
{
    if (result < 0)
        err(1, "cannot %s", step);
    return result;
}

static int make_cpu(int kvm, uint8_t *memory)
{
    int vm = require(ioctl(kvm, KVM_CREATE_VM, 0), "make a VM");
    struct kvm_userspace_memory_region region = {.memory_size = MEMORY_BYTES,
                                                 .userspace_addr = (uintptr_t)memory};
    require(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), "give it memory");
    int cpu = require(ioctl(vm, KVM_CREATE_VCPU, 0), "give it a CPU");
    struct kvm_sregs segments;
    require(ioctl(cpu, KVM_GET_SREGS, &segments), "read its segments");
    segments.cs.base = segments.cs.selector = 0;
    require(ioctl(cpu, KVM_SET_SREGS, &segments), "set its segments");
    require(ioctl(cpu, KVM_SET_REGS, &(struct kvm_regs){.rflags = 2}), "set its registers");
    return cpu;
}

int main(void)
{
    int kvm = require(open("/dev/kvm", O_RDWR), "open /dev/kvm");
    int counter = require(open("/run/load.0", O_WRONLY | O_CREAT | O_APPEND, 0644), "count");
    static _Alignas(4096) uint8_t memory[MEMORY_BYTES];
    memcpy(memory, code, sizeof code);
    int cpu = make_cpu(kvm, memory);
    size_t size = require(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), "size the CPU's state");
    struct kvm_run *run = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, cpu, 0);
    if (run == MAP_FAILED)
        err(1, "cannot map the CPU's state");

    for (uint32_t expected = ROUND_STEPS; write(counter, ".", 1) == 1; expected += ROUND_STEPS) {
        require(TEMP_FAILURE_RETRY(ioctl(cpu, KVM_RUN, 0)), "run the guest");
        if (run->exit_reason != KVM_EXIT_IO)
            errx(1, "the guest stopped for reason %u", run->exit_reason);
        if (memcmp((char *)run + run->io.data_offset, &expected, sizeof expected) != 0 ||
            memcmp(memory + COUNT_ADDRESS, &expected, sizeof expected) != 0)
            errx(1, "the guest has miscounted");
    }
    err(1, "cannot count");
}
